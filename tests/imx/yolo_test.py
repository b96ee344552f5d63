"""Each task of each family, trained briefly on shapes, through the real converter.

It takes about an hour. `YOLO_CHECKPOINTS` names a folder in which the trained ones are kept.
"""

import json
import os
import zipfile
from pathlib import Path

import numpy as np
from absl.testing import parameterized

from enginesmith.models.imx.simulation import Simulation
from enginesmith.tests import commands
from enginesmith.tests.imx import shapes, small_yolo

NMS = [(300, 4), (300,), (300,)]
SHAPES = {
    "classify": [(3,)],
    "detect": [*NMS, (1,)],
    "pose": [*NMS, (300, 9)],
    "segment": [*NMS, (300, 32), (32, 24, 24)],
}


class YoloTest(parameterized.TestCase):
    @parameterized.product(task=list(SHAPES), family=["yolo11", "yolov8"])
    def test_it_passes_its_gate_at_8_bits_and_is_packaged(self, family, task):
        folder, name = Path(self.create_tempdir()), f"{family}_{task}"
        model = Path(os.environ.get("YOLO_CHECKPOINTS", folder), f"{name}.pt")
        if not model.exists():
            small_yolo.write_trained(model, family, task, 100 if task == "classify" else 200)
        photos = shapes.write_photos(
            folder / "photos", 32, small_yolo.SIDE, 1 if task == "classify" else 3
        )
        words = ("export", "imx", "-m", model, "--images", photos, "-o", folder, "--json")
        report, out = json.loads(commands.succeeding(*words).out), folder / f"{name}_imx_model"
        figures = {f["metric"]: round(f["value"], 2) for g in report["gates"] for f in g["figures"]}
        print(name, figures, report["tables"]["memory"], flush=True)
        self.assertEqual([gate["status"] for gate in report["gates"]], ["passed", "passed"])
        self.assertEqual({r["bits"] for r in report["tables"]["layers"] if r["bytes"]}, {8})
        self.assertTrue(zipfile.is_zipfile(out / "packerOut.zip"))
        outputs = Simulation(out / f"{name}_imx.onnx")(
            {"input": np.zeros((1, 3, 96, 96), np.uint8)}
        )
        self.assertEqual([array.shape[1:] for array in outputs.values()], SHAPES[task])
