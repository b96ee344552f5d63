import numpy as np
from absl.testing import absltest

from enginesmith.common.gates.metrics import Comparison
from enginesmith.models.hf.metrics import TaskMetrics
from enginesmith.models.hf.tasks import task_named

TEXT = {"input_ids": np.ones((1, 3), int), "attention_mask": np.array([[1, 1, 0]])}
ROWS = np.array([[[3.0, 0], [0, 4], [1, 0]]])


def figures(auto_class, inputs, reference, candidate):
    names = {name: name for name in reference}
    metrics = TaskMetrics(task_named(auto_class), 2, names).metrics("fp16")
    return {m.name: m.measure(Comparison(inputs, reference, candidate)) for m in metrics}


def changed(row):
    found = ROWS.copy()
    found[0, row] = found[0, row, ::-1]
    return found


class MetricsTest(absltest.TestCase):
    def test_padding_is_not_judged_and_tokens_are(self):
        for row, expected in ((2, 0), (1, 50)):
            found = figures(
                "AutoModelForTokenClassification", TEXT, {"logits": ROWS}, {"logits": changed(row)}
            )
            self.assertEqual(
                (found["token_disagreement"], found["fp16_error"] > 0), (expected, bool(expected))
            )

    def test_the_worst_tokens_angle_is_the_cosine_distance(self):
        found = figures(
            "AutoModel", TEXT, {"last_hidden_state": ROWS}, {"last_hidden_state": changed(0)}
        )
        self.assertEqual(found["cosine_distance"], 1)

    def test_another_top_class_disagrees_unless_it_was_a_tie(self):
        for runner_up, expected in ((0.0, 100), (0.99, 0)):
            reference, candidate = (
                {"logits": np.array([row])} for row in ([1, runner_up], [0.99, 1])
            )
            found = figures("AutoModelForImageClassification", {}, reference, candidate)
            self.assertEqual(found["top1_disagreement"], expected)

    def test_a_detectors_queries_are_matched_before_they_are_compared(self):
        image = {"pixel_values": np.zeros((1, 3, 100, 100))}
        reference = {
            "logits": np.array([[[5.0, 0, 0], [0, 5, 0]]]),
            "pred_boxes": np.array([[[0.3] * 4, [0.6] * 4]]),
        }
        swapped = {name: array[:, ::-1] for name, array in reference.items()}
        self.assertEqual(
            set(figures("AutoModelForObjectDetection", image, reference, swapped).values()), {0}
        )
        swapped["pred_boxes"] = swapped["pred_boxes"] + [0.05, 0, 0, 0]
        self.assertAlmostEqual(
            figures("AutoModelForObjectDetection", image, reference, swapped)["box_px"], 5
        )


class DetectorTest(absltest.TestCase):
    def test_the_error_of_the_objects_alone_has_its_own_name_and_takes_the_released_limit(self):
        reference = {
            "logits": np.array([[[5.0, 0, 0], [0, 0, 5]]]),
            "pred_boxes": np.ones((1, 2, 4)),
        }
        candidate = reference | {"logits": np.array([[[5.0, 0, 0], [0, 0, 10]]])}
        image, task = {"pixel_values": np.zeros((1, 3, 9, 9))}, "AutoModelForObjectDetection"
        found = figures(task, image, reference, candidate)
        self.assertNotIn("fp16_error", found)
        self.assertEqual(found["objects_error"], 0)
        self.assertAlmostEqual(found["all_queries_error"], 0.5**0.5)
