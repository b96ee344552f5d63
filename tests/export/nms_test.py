"""The graph of `Nms` against torchvision's `batched_nms`."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import torch
from absl.testing import parameterized
from torchvision.ops import batched_nms

import enginesmith
from enginesmith.common.graph.files import load_model
from enginesmith.common.vision.objects import Objects, surviving
from enginesmith.common.vision.suppression import Suppression
from enginesmith.trt.differences import differences_in

BOXES, MOST, CONF, IOU = 1000, 50, 0.1, 0.6
_FOLDER = tempfile.TemporaryDirectory()


def scattered(seed, spread=300.0, classes=3):
    chance = np.random.default_rng(seed)
    corners = chance.uniform(0, spread, (BOXES, 2))
    boxes = np.hstack([corners, corners + chance.uniform(30, 60, (BOXES, 2))])
    return boxes, chance.permutation(BOXES) / BOXES, chance.integers(0, classes, BOXES)


def chain():
    """Each box suppresses only the next, so no fixed number of rounds is enough."""
    left = 2.0 * np.arange(BOXES)
    return np.stack([left, 0 * left, left + 10, 0 * left + 10], 1), 1 - left / 4000, np.zeros(BOXES)


def one_crowd_first():
    boxes, scores, labels = scattered(1)
    boxes[scores > 0.2], labels[scores > 0.2] = (0, 0, 50, 50), 0
    return boxes, scores, labels


def batch(*images):
    types = np.float32, np.float32, np.int64
    parts = (
        np.stack(part).astype(kind)
        for part, kind in zip(zip(*images, strict=True), types, strict=True)
    )
    return dict(zip(("boxes", "scores", "labels"), parts, strict=True))


@functools.cache
def exported():
    samples = [batch(scattered(seed), scattered(seed + 1)) for seed in (100, 102)]
    path = Path(_FOLDER.name, "nms.onnx")
    nms, axes = enginesmith.Nms(CONF, IOU, MOST), dict.fromkeys(samples[0], {0: "batch"})  # noqa: RUF024
    return enginesmith.export(nms, samples, path, precision="fp32", dynamic_axes=axes), path


class NmsTest(parameterized.TestCase):
    @parameterized.named_parameters(
        ("more survivors than fit", scattered(0)),
        ("fewer survivors than fit", scattered(2, spread=5, classes=2)),
        ("no detection", (scattered(3)[0], np.full(BOXES, CONF), np.zeros(BOXES))),
        ("a long chain", chain()),
        ("a crowd of 800 before the others", one_crowd_first()),
        ("boxes with no area", (np.zeros((BOXES, 4)), *scattered(4)[1:])),
        ("whole pixels", (scattered(5, 12)[0].round() // 5, *scattered(5, classes=1)[1:])),
        ("equal scores", (scattered(6, 40)[0], np.full(BOXES, 0.5), np.zeros(BOXES))),
    )
    def test_it_keeps_what_torchvision_keeps(self, image):
        inputs = batch(image, scattered(7), image)
        found = dict(zip(inputs, enginesmith.load(exported()[1])(inputs).values(), strict=True))
        for index in range(3):
            boxes, scores, labels = (torch.tensor(part[index]) for part in inputs.values())
            (rows,) = torch.nonzero(scores > CONF, as_tuple=True)
            kept = rows[batched_nms(boxes[rows], scores[rows], labels[rows], IOU)[:MOST]].numpy()
            for name, part in inputs.items():
                np.testing.assert_array_equal(found[name][index, : len(kept)], part[index, kept])
                self.assertFalse(found[name][index, len(kept) :].any())
            self.assertEqual(found["boxes"].shape, (3, MOST, 4))

    def test_the_hosts_suppression_keeps_the_same(self):
        boxes, scores, labels = scattered(8, spread=60)
        expected = batched_nms(*map(torch.tensor, (boxes, scores, labels)), IOU)[:300].tolist()
        kept = surviving(Objects(boxes, scores, labels), Suppression(0, IOU))
        self.assertEqual(kept.tolist(), expected)

    def test_it_builds_and_no_tensorrt_from_10_3_reads_it_otherwise(self):
        report, path = exported()
        self.assertLen(report.named("engine"), 1)
        self.assertEmpty(list(differences_in(load_model(path))))

    def test_fewer_boxes_than_rows_are_padded_with_what_goes_with_them(self):
        boxes = torch.tensor([[[0.0, 0, 9, 9], [0, 0, 9, 8], [20, 20, 30, 30]]])
        scores = torch.tensor([[[0.1, 0.5], [0.1, 0.6], [0.9, 0.2]]])
        found = enginesmith.Nms(max_det=4)(boxes, scores, ids=torch.tensor([[7, 8, 9]]))
        self.assertEqual(
            (found["labels"].tolist(), found["ids"].tolist()), ([[0, 1, 0, 0]], [[9, 8, 0, 0]])
        )
