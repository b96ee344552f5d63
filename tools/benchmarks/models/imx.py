"""`export imx` beside Ultralytics' own export, on a YOLOv8n detector that is trained on shapes."""

import argparse
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import judge, record
from enginesmith.models.imx.card import INPUT
from enginesmith.models.imx.converter import Converter
from enginesmith.models.imx.metrics import metrics_for
from enginesmith.models.imx.packaging import float_runner
from enginesmith.models.imx.simulation import Simulation
from enginesmith.models.imx.sources.yolo import yolo_subject
from enginesmith.tests.imx import shapes, small_yolo
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import ENGINESMITH, Row, measure

_THEIRS = """
import sys
from enginesmith.common.inputs.yolo.offline import import_ultralytics
model = import_ultralytics("ultralytics").YOLO(sys.argv[1])
model.export(format="imx", data=sys.argv[2], imgsz=int(sys.argv[3]), conf=0.001, device="cpu")
"""
_UNSEEN = 300


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, help="one that was trained on the same shapes")
    args = parser.parse_args()
    sony, side = Converter.find(), small_yolo.SIDE
    with measuring.scratch_folder() as folder:
        model, data = folder / "shapes.pt", folder / "shapes.yaml"
        if args.checkpoint:
            shutil.copyfile(args.checkpoint, model)
        else:
            small_yolo.write_trained(model, "yolov8", "detect")
        shapes.write_photos(folder / "images", 32, side)
        listed = {"train": "images", "val": "images", "names": list(shapes.NAMES)}
        data.write_text(yaml.safe_dump({"path": str(folder)} | listed))

        subject = yolo_subject(model, None, None)
        unseen = [np.asarray(shapes.scene(2 * 10**6 + i, side).picture) for i in range(_UNSEEN)]
        sample = Sample("unseen", {INPUT: np.stack(unseen).transpose(0, 3, 1, 2)})
        cases = record(float_runner(subject.module, subject.card), [sample], "")
        metrics = metrics_for(subject.card)
        path = f"{sony.program.parent}:{sony.java.parent}:{os.environ['PATH']}"
        ours = [*ENGINESMITH, "export", "imx", f"--model={model}", f"--data={data}"]
        contenders: dict[str, tuple[list[str | Path], Path]] = {
            "Ultralytics": ([sys.executable, "-c", _THEIRS, model, data, str(side)], folder),
            "enginesmith": ([*ours, "-o", folder / "ours"], folder / "ours"),
        }
        for name, (command, output) in contenders.items():
            cost = measure(command, {"PATH": path})
            (graph,) = output.glob("shapes_imx_model/*.onnx")
            gate = judge("", "", cases, Simulation(graph, subject.card), metrics).gate
            row = {"tool": name, "seconds": round(cost.seconds), "CPU": round(cost.cpu_seconds)}
            row["peak GB"] = cost.peak_gb
            yield row | {f.metric: f"{f.value:.2f} %" for f in gate.figures}


if __name__ == "__main__":
    measuring.show(rows())
