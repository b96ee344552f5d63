import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import Case, judge
from enginesmith.common.vision.suppression import Suppression
from enginesmith.models.imx.card import OUTPUTS as NAMES
from enginesmith.models.imx.card import Card, Framing
from enginesmith.models.imx.metrics import metrics_for

FIT = Framing("letterbox", 64, 64)
CARDS = {
    "classify": Card("classify", FIT),
    "pose": Card("pose", FIT, keypoint_shape=(1, 2), suppression=Suppression(0.001)),
    "segment": Card("segment", FIT, suppression=Suppression(0.001)),
}
# Two objects, and a row of padding. The second prototype is the image's right part.
OUTPUTS = {
    "classes": np.array([[0.8, 0.1, 0.1]] + [[0.3, 0.4, 0.3]] * 9),
    "boxes": np.array([[[0.0, 0, 30, 40], [32, 24, 62, 64], [0, 0, 0, 0]]]),
    "scores": np.array([[0.9, 0.6, 0]]),
    "labels": np.array([[0, 1, 0]]),
    "keypoints": np.array([[[10.0, 10], [40, 40], [0, 0]]]),
    "coefficients": np.array([[[1.0, 0], [1, 0], [0, 0]]]),
    "prototypes": np.array([[np.ones((16, 16)), np.indices((16, 16))[1] > 11]]),
}


def missed(task, reference=OUTPUTS, **changes):
    candidate = reference | {name: np.asarray(array) for name, array in changes.items()}
    reference, candidate = ({n: side[n] for n in NAMES[task]} for side in (reference, candidate))
    cases = [Case(Sample("", {}), reference)]
    gate = judge("", "", cases, lambda _: candidate, metrics_for(CARDS[task])).gate
    return {figure.metric: round(figure.value, 1) for figure in gate.figures if not figure.passed}


class MetricsTest(parameterized.TestCase):
    def test_the_same_objects_in_another_order_and_a_faint_extra_one_pass(self):
        swapped = {
            n: a[:, [1, 0, 2]] for n, a in OUTPUTS.items() if n not in ("prototypes", "classes")
        }
        swapped["scores"] = [[0.55, 0.85, 0.2]]
        self.assertEqual((missed("pose", **swapped), missed("segment", **swapped)), ({}, {}))

    @parameterized.parameters(
        ("pose", {"scores": [[0.9, 0.1, 0]]}, {"boxes_unmatched": 50}),
        ("pose", {"labels": [[0, 2, 0]]}, {"boxes_unmatched": 66.7}),
        ("pose", {"boxes": OUTPUTS["boxes"] + [6, 0, 6, 0]}, {"box_mismatch": 33.3}),
        ("pose", {"keypoints": OUTPUTS["keypoints"] + [3, 4]}, {"keypoint_distance": 10}),
        ("segment", {"coefficients": [[[1.0, 0], [0, 1], [0, 0]]]}, {"mask_mismatch": 28.6}),
    )
    def test_each_fault_of_a_detector_shows_in_its_own_unit(self, task, changes, figures):
        self.assertEqual(missed(task, **changes), figures)

    def test_a_classifier_may_change_an_unsure_answer_but_not_many_nor_a_sure_one(self):
        for rows, figures in (
            ([1], {}),
            ([1, 2, 3], {"top1_disagreement": 30}),
            ([0], {"sure_top1_disagreement": 100}),
        ):
            changed = OUTPUTS["classes"].copy()
            changed[rows] = [0, 0, 1]
            self.assertEqual(missed("classify", classes=changed), figures)

    def test_finding_nothing_on_both_sides_does_not_pass(self):
        self.assertLen(missed("pose", OUTPUTS | {"scores": np.zeros((1, 3))}), 3)
