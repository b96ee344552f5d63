import math

import numpy as np
from absl.testing import absltest

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.accuracy import accuracy_drop
from enginesmith.common.gates.metrics import Comparison


def drop(before, after, labels):
    sides = ({"scores": side} for side in (before, after))
    return accuracy_drop(1).measure(Comparison({}, *sides, labels=labels))


class AccuracyDropTest(absltest.TestCase):
    def test_it_counts_the_right_answers_lost_less_those_gained(self):
        before, after = np.eye(3)[[0, 1, 2, 0]], np.eye(3)[[1, 0, 2, 1]]
        self.assertEqual(drop(before, after, np.array([0, 1, 2, 1])), 25)

    def test_a_segmentation_has_its_classes_on_axis_1(self):
        before = np.zeros((1, 3, 2, 5))
        after = before.copy()
        after[0, 2, 0, 0] = 1
        self.assertAlmostEqual(drop(before, after, np.zeros((1, 2, 5), int)), 10)

    def test_a_sample_with_no_labels_says_nothing(self):
        self.assertTrue(math.isnan(drop(np.eye(3), np.eye(3), None)))

    def test_labels_that_are_no_classes_are_refused(self):
        for labels in (np.arange(3.0), np.arange(2), np.full(3, 7)):
            with self.assertRaisesRegex(InputError, "label"):
                drop(np.eye(3), np.eye(3), labels)
