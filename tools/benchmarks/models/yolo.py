"""`export yolo` and `eval` beside Ultralytics' `export` and `val`, on briefly trained networks."""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import StageError
from enginesmith.common.export.vision import settled
from enginesmith.common.gates.gate import judge, record
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.common.vision.suppression import Suppression
from enginesmith.models.yolo.recipe import Ending, yolo_recipe
from enginesmith.tests.imx import shapes, small_yolo
from enginesmith.tests.yolo import datasets, peer
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Cost, Row, enginesmith, measure
from enginesmith.trt.build import build_engine
from enginesmith.trt.options import EngineOptions

_CASES: tuple[tuple[str, str, Ending], ...] = (
    ("yolo11", "detect", None),
    ("yolo11", "detect", "nms"),
    ("yolo11", "segment", None),
    ("yolo26", "pose", None),
)
_THEIRS = """
import sys
from pathlib import Path
from enginesmith.tests.yolo import peer
nms = sys.argv[3] == "nms" or None
peer.exported(sys.argv[1], Path(sys.argv[2]), imgsz=640, simplify=True, quantize=16, nms=nms)
"""
_SAMPLES, _UNSEEN, _LABELLED = 8, 16, 300


def _export(model: Path, folder: Path, *flags: str | Path) -> Cost:
    return enginesmith("export", "yolo", "-m", model, "-o", folder / "m.onnx", *flags)


def _evaluation(model: Path, data: Path, folder: Path) -> Cost:
    _export(model, folder, "--data", data, "--until=onnx")
    return enginesmith("eval", folder / "m.report.json", "--data", data)


def _exports(model: Path, ending: Ending, folder: Path) -> Iterator[Row]:
    mosaics = shapes.write_mosaics(folder / "photos", _SAMPLES + _UNSEEN, small_yolo.SIDE)
    photos = sorted(mosaics.iterdir())
    unseen = yolo_recipe(model, (640, 640), 1, ending, Suppression(), images=photos[_SAMPLES:])
    recipe = settled(unseen, {})
    cases = record(PyTorch(recipe.module), [Sample(s.name, s.inputs) for s in recipe.samples], "")
    flags = ["--imgsz=640", "--until=fp16", *([f"--{ending}"] if ending else []), "--images"]
    ours = _export(model, folder, *flags, *photos[:_SAMPLES])
    theirs = measure([sys.executable, "-P", "-c", _THEIRS, model, folder / "theirs", str(ending)])
    files = {
        "enginesmith": (ours, folder / "m_fp16.onnx"),
        "Ultralytics": (theirs, folder / "theirs" / f"{model.stem}.onnx"),
    }
    for tool, (cost, file) in files.items():
        gate = judge("", "", cases, runner_for(prepare(load_model(file))), recipe.fp16_metrics).gate
        errors = ", ".join(f"{f.metric} {f.value:.2g}" for f in gate.figures) or gate.reason
        row: Row = {"tool": tool, "CPU s": round(cost.cpu_seconds), "errors in FP16": errors}
        try:
            facts = build_engine(file, folder / "m.engine", EngineOptions())
            yield row | {"engine": facts.kernels}
        except StageError as error:
            yield row | {"engine": str(error).partition(". ")[0]}


def _accuracy(model: Path, task: str, folder: Path) -> Row:
    data = datasets.write_dataset(folder / "data", _LABELLED, task, (160, 120))
    rows = _evaluation(model, data, folder).report["accuracy"]
    square, padded = (peer.validated(model, data, folder, rect) for rect in (False, True))
    figures = (
        f"{r['measure']} {r['value']:.4f} / {square[r['measure']]:.4f} / {padded[r['measure']]:.4f}"
        for r in rows
    )
    return {"eval / val / val with rect": ", ".join(figures)}


def _memory(model: Path, folder: Path) -> Iterator[Row]:
    for count in (500, 5000):
        cost = _evaluation(model, datasets.write_dataset(folder / str(count), count), folder)
        yield {"images": count, "peak MB of eval": round(cost.peak_bytes / 1e6)}


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trained", type=Path, default=Path("out/yolo"), help="for the models")
    args = parser.parse_args()
    with measuring.scratch_folder() as scratch:
        args.trained.mkdir(parents=True, exist_ok=True)
        models = {task: args.trained / f"{family}-{task}.pt" for family, task, _ in _CASES}
        for family, task, ending in _CASES:
            if not models[task].exists():
                small_yolo.write_trained(models[task], family, task)
            found = _exports(models[task], ending, scratch / f"{task}-{ending}")
            yield from ({"model": f"{family}n {task} {ending or ''}"} | row for row in found)
        for task, model in models.items():
            copy = Path(shutil.copy(model, scratch))
            yield {"model": model.stem} | _accuracy(copy, task, scratch / task)
        yield from _memory(models["detect"], scratch)


if __name__ == "__main__":
    measuring.show(rows())
