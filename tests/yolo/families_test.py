"""Every family and task, briefly trained, through to an engine and beside Ultralytics' results."""

import itertools
from pathlib import Path

import numpy as np
from absl.testing import parameterized

import enginesmith
from enginesmith.tests.imx import shapes, small_yolo
from enginesmith.tests.support import commands
from enginesmith.tests.yolo import datasets, peer

CASES = list(
    itertools.product(("yolov8", "yolo11", "yolo26"), ("detect", "segment", "pose", "classify"))
)
# Five precisions in turn, and each task both with `--nms` and without
FLAGS = (
    itertools.cycle(("fp16", "int8", "fp8", "bf16", "fp32")),
    itertools.cycle(("--nms", "", "--nms")),
)


class FamiliesTest(parameterized.TestCase):
    @parameterized.parameters((*case, *flags) for case, *flags in zip(CASES, *FLAGS, strict=False))
    def test_it_builds_and_finds_what_ultralytics_finds(self, family, task, precision, nms):
        folder = Path(self.create_tempdir())
        model = small_yolo.write_trained(folder / "m.pt", family, task, 150)
        data = datasets.write_dataset(folder / "data", 1, task)
        words = (
            "--model",
            model,
            "--data",
            data,
            "--precision",
            precision,
            "-o",
            folder / "out/m.onnx",
        )
        commands.succeeding("export", "yolo", *words, *(nms.split() if task != "classify" else ()))
        self.assertTrue((folder / "out/m.engine").exists())
        photo = shapes.scene(10**6 + 7, 96, most=1).picture.resize((192, 160))
        ours = enginesmith.load(folder / "out/m.onnx").predict(photo)
        (theirs,) = peer.model(model).predict(photo, rect=False, device="cpu", retina_masks=True)
        best = ours["results"][0]
        if task == "classify":
            self.assertEqual(best["class"], theirs.probs.top1)
            self.assertAlmostEqual(best["score"], theirs.probs.top1conf.item(), places=4)
            return
        np.testing.assert_allclose(
            [e["box"] for e in ours["results"]], theirs.boxes.xyxy, atol=0.01
        )
        if task == "pose":
            inside = np.array(best["keypoints"]).clip(0, (192, 160, 1))
            np.testing.assert_allclose(inside, theirs.keypoints.data[0], atol=0.01)
        if task == "segment":
            mask = theirs.masks.data[0].numpy() > 0
            self.assertGreater(
                (mask & ours["masks"][0]).sum() / (mask | ours["masks"][0]).sum(), 0.9
            )
