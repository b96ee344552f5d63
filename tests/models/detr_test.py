"""The matching that all detectors share, on the real weights of facebook/detr-resnet-50."""

import os
from pathlib import Path

import numpy as np
import torch
import transformers
from absl.testing import absltest
from skimage import data

from enginesmith.common.vision import queries
from enginesmith.common.vision.objects import Objects


class DetrTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(os.environ["DETR_CONFIG"]).parent
        model = transformers.DetrForObjectDetection.from_pretrained(folder)
        size = {"shortest_edge": 400, "longest_edge": 600}
        inputs = transformers.DetrImageProcessor(size=size)(data.coffee(), return_tensors="pt")

        @torch.no_grad()
        def found():
            outputs = model(**inputs)
            logits, boxes = outputs.logits[0].numpy(), outputs.pred_boxes[0].numpy()
            return queries.decode(logits, boxes, 400, 600, background=True)

        cls.reference, cls.names = found(), model.config.id2label
        # Another runtime: weights rounded to half, and the queries in another order.
        cls.order = np.random.default_rng(0).permutation(100)
        table = model.half().float().model.query_position_embeddings.weight
        table.data = table.data[cls.order]
        cls.candidate = found()

    def matched(self, chances=None, shift=0):
        chances = self.candidate.chances if chances is None else chances
        candidate = Objects.candidates(chances, self.candidate.boxes + shift)
        return queries.match(self.reference, candidate)

    def test_every_object_finds_its_own_query_again(self):
        matching = self.matched()
        found = {self.names[label] for label in self.reference.labels[matching.ours]}
        self.assertContainsSubset({"cup", "spoon"}, found)
        np.testing.assert_array_equal(self.order[matching.partner[matching.ours]], matching.ours)
        self.assertEqual(matching.changed_percent, 0)
        self.assertBetween(matching.box_error, 1e-4, 2)

    def test_shifted_boxes_show_as_their_shift(self):
        self.assertBetween(self.matched(shift=10).box_error, 9, 12)

    def test_one_changed_class_shows(self):
        chances, best = self.candidate.chances.copy(), self.candidate.scores.argmax()
        chances[best] = np.roll(chances[best], 1)
        matching = self.matched(chances)
        self.assertAlmostEqual(matching.changed_percent, 100 / len(matching.ours))
