"""FP16 graphs on a GPU: their errors beside the emulation's, and their times.

The files are made first, and kept. `--make-only` stops there, so that the folder can be taken to a
GPU that has no network.
"""

import argparse
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.base.paths import enter_users_folder
from enginesmith.common.gates.gate import record
from enginesmith.common.gates.metrics import worst_output
from enginesmith.common.inputs.samples import read_samples
from enginesmith.common.runners.choose import runner_for
from enginesmith.models.load import load
from enginesmith.models.stereo.metrics import FP16_METRICS
from enginesmith.runtime.timing import time_model, timed_inputs
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row, enginesmith, measure
from enginesmith.tools.benchmarks.precision import peer_tools
from enginesmith.trt import machine

_TRAPS = Path(__file__).parents[2] / "tests" / "data" / "traps"
_STEREO, _HUB = ("pruned", "starter"), ("t5-small", "dinov2-small", "resnet-50")
_FILES = {"ours, FP16": "model_fp16.onnx", "FP32": "model.onnx", "blanket": "blanket.onnx"}
_UNSEEN, _WARM_UP = 4, 5


def _make(folder: Path) -> None:
    """The folder is named after its model, and gets `_FILES` and samples in `unseen`."""
    source, blanket = folder / "model.onnx", folder / "blanket.onnx"
    (folder / "unseen").mkdir(parents=True, exist_ok=True)
    if folder.name in _STEREO:
        _make_stereo(folder)
    else:
        seen, budget = _make_hub(folder) if folder.name in _HUB else _copy_trap(folder)
        target = folder / "model_fp16.onnx"
        enginesmith("fp16", source, "--samples", *seen, f"--budget={budget}", "-o", target)
    measure(
        [sys.executable, "-P", peer_tools.__file__, "ONNX Runtime", "fp16", source, "", blanket]
    )


def _make_stereo(folder: Path) -> None:
    from enginesmith.models.stereo.bundled import rendered_pairs
    from enginesmith.models.stereo.pairs import graph_inputs
    from enginesmith.models.stereo.settings import StereoSettings
    from enginesmith.tests.support.stereo_reference import write_checkpoint

    flags: list[str | Path] = ["--until=fp16", "-o", folder / "model.onnx"]
    if folder.name == "pruned":  # Its seeded weights magnify rounding.
        checkpoint = write_checkpoint("pruned", folder / "seeded.pth")
        flags += ["--checkpoint", checkpoint, "--limit=mean_px=0.25"]
    enginesmith("export", "stereo", *flags)
    for index, pair in enumerate(rendered_pairs(2, StereoSettings())):
        inputs = graph_inputs([pair], uint8=False)
        np.savez(folder / f"unseen/{index}.npz", allow_pickle=False, **inputs)


def _make_hub(folder: Path) -> tuple[list[Path], float]:
    from enginesmith.tools.benchmarks.precision import subjects

    subjects.write(folder.name, folder)
    return [folder / "few"], subjects.SUBJECTS[folder.name].budget


def _copy_trap(folder: Path) -> tuple[list[Path], float]:
    *seen, unseen = sorted((_TRAPS / folder.name).glob("*.npz"))
    shutil.copyfile(_TRAPS / folder.name / "model.onnx", folder / "model.onnx")
    shutil.copyfile(unseen, folder / "unseen" / unseen.name)
    return seen, 0.002


def _errors(folder: Path, device: str) -> Iterator[Row]:
    samples = read_samples(sorted(folder.glob("unseen/*.npz"))[:_UNSEEN], None)
    cases = record(runner_for(folder / "model.onnx"), samples, "")
    error_of = FP16_METRICS[0].measure if folder.name in _STEREO else worst_output
    for title in ("ours, FP16", "blanket"):
        path, row = folder / _FILES[title], Row(model=folder.name, file=title)
        try:
            with load(path, device) as model:  # type: ignore[arg-type]
                emulated, real = (
                    np.max([error_of(case.compared(run)) for case in cases])
                    for run in (runner_for(path), model)
                )
        except EnginesmithError as error:
            yield row | {"emulated": str(error)[:60], device: "", "ratio": ""}
            continue
        ratio = f"{real / emulated:.2f}" if 0 < emulated < np.inf else ""
        yield row | {"emulated": f"{emulated:.3g}", device: f"{real:.3g}", "ratio": ratio}


def _time(path: Path, sample: Path, device: str, runs: int) -> Row:
    try:
        with load(path, device) as model:  # type: ignore[arg-type]
            inputs = timed_inputs(model, [sample], {})
            found = time_model(model, inputs, min(_WARM_UP, runs - 1), runs)
    except EnginesmithError as error:
        return {"ms": str(error)[:60]}
    return {
        "ms": f"{found.without_copies_ms or found.median_ms:.3g}",
        "as a CUDA graph": f"{found.cuda_graph_ms:.3g}" if found.cuda_graph_ms else "none",
        "notes": " ".join(found.notes),
    }


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, [*_STEREO, *_HUB, *sorted(p.name for p in _TRAPS.iterdir())]
    add("--models", nargs="+", choices=names, default=names)
    add("--baseline", nargs="+", type=Path, default=[], help="other stereo graphs to time")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu only tries this program")
    add("--runs", type=int, default=50)
    add("--make-only", action="store_true")
    add("-o", "--output", type=Path, default=Path("out/benchmarks/on_gpu"))
    args = parser.parse_args()
    if args.device == "cuda" and not args.make_only and not machine.gpus():
        parser.error("no GPU is seen; --make-only makes the files for one")
    enter_users_folder()
    folders = [args.output / name for name in args.models]
    for folder in folders:
        if not (folder / "blanket.onnx").exists():
            _make(folder)
    if args.make_only:
        return
    for folder in folders:
        yield from _errors(folder, args.device)
    for folder in (folder for folder in folders if folder.name in (*_STEREO, *_HUB)):
        files = {title: folder / name for title, name in _FILES.items()}
        files |= {str(path): path for path in args.baseline if folder.name == "pruned"}
        for title, path in files.items():
            timed = _time(path, min(folder.glob("unseen/*.npz")), args.device, args.runs)
            yield {"model": folder.name, "file": title} | timed


if __name__ == "__main__":
    measuring.show(rows())
