import math

import numpy as np
from absl.testing import parameterized

from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.vision.card import Card
from enginesmith.common.vision.metrics import box_metrics, mask_metrics
from enginesmith.common.vision.preprocessing import Preprocessing
from enginesmith.common.vision.suppression import Suppression
from enginesmith.common.vision.tasks import Classification, Detection

HOW = Preprocessing("letterbox", 64, 64)
CAR, VAN = [10, 10, 30, 30, 0.9, 0], [40, 40, 60, 60, 0.5, 1]


def figures(metrics, reference, candidate):
    return {m.name: m.measure(Comparison({}, reference, candidate)) for m in metrics}


def missed(metrics, reference, candidate):
    found = figures(metrics, reference, candidate)
    return [metric.name for metric in metrics if found[metric.name] > metric.limit]


def listed(*rows):
    rows = np.array([[*rows, *[[0] * 6] * (4 - len(rows))]], np.float32)
    return {"boxes": rows[..., :4], "scores": rows[..., 4], "labels": rows[..., 5]}


class ListTest(parameterized.TestCase):
    metrics = box_metrics(suppression=Suppression())

    @parameterized.named_parameters(
        ("another order", [VAN, CAR], []),
        ("a tied box of the same object", [[11, 10, 31, 31, 0.899, 0], VAN], []),
        ("one more at the threshold", [CAR, VAN, [0, 40, 9, 49, 0.255, 0]], []),
        ("one more that was just suppressed", [CAR, VAN, [10, 10, 30, 23.9, 0.6, 0]], []),
        ("a lost object", [CAR], ["score_error"]),
        ("nothing", [], ["score_error"]),
        ("an invented object", [CAR, VAN, [0, 40, 9, 49, 0.4, 0]], ["score_error"]),
        ("another score", [CAR, [*VAN[:4], 0.45, 1]], ["score_error"]),
        ("another class", [CAR, [*VAN[:5], 2]], ["objects_relabelled"]),
        ("moved boxes", [[13, 10, 33, 30, 0.9, 0], [43, 40, 63, 60, 0.5, 1]], ["box_px"]),
    )
    def test_only_what_a_tie_explains_is_excused(self, rows, expected):
        self.assertEqual(missed(self.metrics, listed(CAR, VAN), listed(*rows)), expected)

    def test_another_class_fails_in_a_list_that_no_suppression_made(self):
        relabelled = listed(CAR, [*VAN[:5], 2])
        self.assertEqual(missed(box_metrics(), listed(CAR, VAN), relabelled), ["score_error"])
        self.assertEmpty(missed(box_metrics(), listed(CAR, VAN), listed(VAN, CAR)))

    def test_two_empty_lists_are_no_evidence_about_boxes(self):
        self.assertTrue(math.isnan(figures(self.metrics, listed(), listed())["box_px"]))

    def test_a_full_list_may_end_in_another_object(self):
        many = [[12 * i, 0, 12 * i + 9, 9, 0.8 - i / 1000, 0] for i in range(5)]
        self.assertEmpty(missed(self.metrics, listed(*many[:4]), listed(*many[:3], many[4])))


class CandidatesTest(parameterized.TestCase):
    def outputs(self, **changed):
        prototypes = np.where(np.arange(16) < 6, 9, -9) * np.ones((1, 1, 16, 1))
        parts = {
            "boxes": [[[8, 8, 40, 40], [0, 0, 9, 9]]],
            "scores": [[[0.9, 0.1], [0.001, 0]]],
            "keypoints": [[[[9, 9, 1], [20, 20, 0]], [[0, 0, 1], [0, 0, 1]]]],
            "coefficients": [[[1], [1]]],
            "prototypes": prototypes,
        }
        parts = {name: np.array(part, np.float32) for name, part in parts.items()}
        for name, (place, step) in changed.items():
            parts[name][place] += step
        return parts

    @parameterized.parameters(
        ({"boxes": ((0, 0, 2), 3)}, ["box_px"]),
        ({"boxes": ((0, 1, 2), 3)}, []),  # Nobody sees that box.
        ({"scores": ((0, 1, 1), 0.05)}, ["score_error"]),
        ({"keypoints": ((0, 0, 0, 1), 3)}, ["keypoint_px"]),
        ({"keypoints": ((0, 0, 1, 1), 3)}, []),  # It is hidden.
        ({"keypoints": ((0, 0, 1, 2), 1)}, ["keypoint_px"]),
        ({"prototypes": (np.s_[..., 6], 18)}, ["mask_mismatch"]),
        ({"prototypes": (np.s_[..., 12], 18)}, []),  # It is outside the box.
    )
    def test_each_part_is_judged_in_its_own_unit(self, change, expected):
        metrics = Card(HOW, Detection(), parts=tuple(self.outputs())).metrics("fp16")
        self.assertEqual(missed(metrics, self.outputs(), self.outputs(**change)), expected)

    def test_a_model_that_is_never_sure_is_judged_by_its_best_boxes(self):
        metrics = Card(HOW, Detection(), parts=("boxes",), sure=0.001).metrics("fp16")
        self.assertEqual(
            missed(metrics, self.outputs(), self.outputs(boxes=((0, 1, 2), 3))), ["box_px"]
        )


class MapsAndChancesTest(parameterized.TestCase):
    def test_a_masks_mismatch_is_one_less_its_iou(self):
        whole, half = (
            {"y": np.where(np.arange(8) < n, 30.0, -30).reshape(1, 1, 1, 8)} for n in (4, 3)
        )
        self.assertAlmostEqual(figures(mask_metrics(), whole, half)["mask_mismatch"], 25)

    def test_a_classifier_that_is_never_sure_still_fails(self):
        flat = np.full((1, 1000), 0.001)
        metrics = Card(HOW, Classification(logits=False)).metrics("fp16")
        self.assertEqual(missed(metrics, {"y": flat}, {"y": flat * 1.2}), ["score_error"])


class PicturesTest(parameterized.TestCase):
    def test_a_box_is_drawn_where_it_lies_in_a_cropped_input(self):
        card = Card(Preprocessing("crop", 60, 60, share=0.5), Detection())
        c = Comparison({"x": np.zeros((1, 3, 60, 60))}, listed(VAN), listed(VAN))
        drawn = np.asarray(card.pictures(c)["Candidate"]).any(axis=2)
        self.assertAlmostEqual(np.flatnonzero(drawn[400])[0], 40 * 480 / 60, delta=2)
