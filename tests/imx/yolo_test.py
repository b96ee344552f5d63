"""Each task of each family, trained briefly on shapes, through the real converter.

It takes about an hour. `YOLO_CHECKPOINTS` names a folder in which the trained ones are kept.
"""

import collections
import json
import os
import zipfile
from pathlib import Path

import numpy as np
from absl.testing import parameterized

from enginesmith.models.imx.simulation import Simulation
from enginesmith.tests.imx import shapes, small_yolo
from enginesmith.tests.support import commands

NMS = [(300, 4), (300,), (300,)]
SHAPES = {
    "classify": [(3,)],
    "detect": [*NMS, (1,)],
    "pose": [*NMS, (300, 9)],
    "segment": [*NMS, (300, 32), (32, 24, 24)],
}


class YoloTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def packaged(self, family, task, photos, side, classes=3):
        """The weights' bits, and the folder of the results."""
        name = f"{family}_{task}_{classes}"
        model = Path(os.environ.get("YOLO_CHECKPOINTS", self.folder), f"{name}.pt")
        if not model.exists():
            steps = 100 if task == "classify" else 200
            small_yolo.write_trained(model, family, task, steps, classes=classes)
        words = ("-m", model, "--images", photos, "--imgsz", side, "-o", self.folder, "--json")
        report = json.loads(commands.succeeding("export", "imx", *words).out)
        figures = {f["metric"]: round(f["value"], 2) for g in report["gates"] for f in g["figures"]}
        bits = collections.Counter(r["bits"] for r in report["tables"]["layers"] if r["bytes"])
        print(name, side, figures, dict(bits), report["tables"]["memory"], flush=True)
        self.assertEqual([gate["status"] for gate in report["gates"]], ["passed", "passed"])
        out = self.folder / f"{name}_imx_model"
        self.assertTrue(zipfile.is_zipfile(out / "packerOut.zip"))
        return set(bits), out

    @parameterized.product(task=list(SHAPES), family=["yolo11", "yolov8"])
    def test_it_passes_its_gate_at_8_bits_and_is_packaged(self, family, task):
        most, side = 1 if task == "classify" else 3, small_yolo.SIDE
        # With 32, eight are held out, and a pose model passes or not by the luck of its training.
        photos = shapes.write_photos(self.folder / "photos", 128, side, most)
        bits, out = self.packaged(family, task, photos, side)
        self.assertEqual(bits, {8})
        black = np.zeros((1, 3, side, side), np.uint8)
        outputs = Simulation(next(out.glob("*.onnx")))({"input": black})
        self.assertEqual([array.shape[1:] for array in outputs.values()], SHAPES[task])

    @parameterized.parameters(("detect", 80, True), ("segment", 3, True), ("segment", 80, False))
    def test_at_640_px_only_what_does_not_fit_is_narrowed(self, task, classes, fits):
        """The last is tried at 8 bits, and quantised again by the converter's figures."""
        photos = shapes.write_mosaics(self.folder / "photos", 8, small_yolo.SIDE)
        self.assertEqual(self.packaged("yolov8", task, photos, 640, classes)[0] == {8}, fits)
