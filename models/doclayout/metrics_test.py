import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import Case, judge
from enginesmith.common.vision.queries import always_judged
from enginesmith.models.doclayout.metrics import layout_metrics
from enginesmith.models.doclayout.regions import queries

PAGE = Sample("page", {"pixel_values": np.zeros((1, 3, 800, 800), np.float32)})
QUERIES = 12


def outputs(rows=range(QUERIES), reading=range(QUERIES), score=3.0):
    """Four paragraphs down a page, and then queries that find nothing."""
    logits, masks = np.full((QUERIES, 3), -8.0), np.full((QUERIES, 48, 48), -5.0)
    logits[range(4), [0, 1, 1, 2]] = score
    boxes = np.array([[0.5, (q + 0.5) / QUERIES, 0.8, 0.07] for q in range(QUERIES)])
    for query in range(QUERIES):
        masks[query, 4 * query : 4 * query + 4, 5:43] = 5
    rows, place = list(rows), np.argsort(reading)
    order = np.where(np.less.outer(place[rows], place[rows]), 6.0, -6.0)
    found = {"logits": logits[rows], "pred_boxes": boxes[rows], "out_masks": masks[rows]}
    found["order_logits"] = np.where(np.tri(QUERIES, dtype=bool), -1e4, order)
    return {name: array[None].astype(np.float32) for name, array in found.items()}


def missed(candidate, reference=None, strictness="fp16", at_least=0):
    cases, metrics = (
        [Case(PAGE, reference or outputs())],
        layout_metrics(strictness, True, at_least),
    )
    gate = judge("", "", cases, lambda _: candidate, metrics).gate
    return [figure.metric for figure in gate.figures if not figure.passed]


class MetricsTest(parameterized.TestCase):
    @parameterized.parameters("fp32", "fp16")
    def test_the_same_layout_in_other_rows_passes(self, strictness):
        reordered = outputs([1, 0, 3, 2, *range(QUERIES - 1, 3, -1)])
        self.assertEmpty(missed(reordered, strictness=strictness))

    def test_a_box_shifted_by_8_px_fails(self):
        candidate = outputs()
        candidate["pred_boxes"][0, 2, 0] += 8 / 800
        self.assertEqual(missed(candidate), ["box_px"])

    @parameterized.parameters(([3, -8, -8],), ([-8, -8, -8],))
    def test_a_changed_class_or_a_lost_region_fails(self, logits):
        candidate = outputs()
        candidate["logits"][0, 1] = logits
        self.assertEqual(missed(candidate), ["regions_changed"])

    @parameterized.product(strictness=("fp32", "fp16"), kind=(0, 1, 2, 3))
    def test_a_row_under_the_threshold_counts(self, strictness, kind):
        reference, candidate = outputs(), outputs()
        reference["logits"][0, 5, 1] = candidate["logits"][0, 5, 1] = -1.5  # A score of 0.18
        self.assertEmpty(missed(candidate, reference, strictness))
        name, place, value = (
            ("logits", np.s_[0, 5, 1], -8),
            ("logits", np.s_[0, 6, 1], -1),
            ("pred_boxes", np.s_[0, 5, 0], 0.52),
            ("out_masks", np.s_[0, 5, :, 24:], -5),
        )[kind]
        candidate[name][place] = value
        self.assertEndsWith(missed(candidate, reference, strictness)[-1], "faint_changed")

    def test_a_swapped_reading_order_fails(self):
        swapped = outputs(reading=[0, 2, 1, *range(3, QUERIES)])
        self.assertEqual(missed(swapped), ["order_swaps"])

    def test_half_a_mask_fails(self):
        candidate = outputs()
        candidate["out_masks"][0, 0, :, 24:] = -5
        self.assertEqual(missed(candidate), ["mask_mismatch"])

    def test_an_error_that_no_user_would_see_still_fails_the_fp32_gate(self):
        candidate = outputs()
        candidate["order_logits"] *= 1.01
        self.assertEqual(missed(candidate, strictness="fp32"), ["onnx_error"])

    def test_two_empty_pages_do_not_pass_as_such(self):
        empty, moved = outputs(score=-3), outputs(score=-3)
        self.assertLen(missed(empty, empty), 4)
        best = "fp16", always_judged([queries(empty, 0, 800, 800)])
        moved["pred_boxes"][0, 0, 0] += 0.02
        self.assertEqual(
            (missed(empty, empty, *best), missed(moved, empty, *best)), ([], ["box_px"])
        )


class EndOfTheListTest(parameterized.TestCase):
    """The last quarter of the rows is where another proposal may have made the cut."""

    def page(self, regions):
        found = outputs()
        found["logits"][0, regions, 0] = 4.6  # A score of 0.99
        return found

    @parameterized.parameters(([10],), ([9, 10, 11],))
    def test_a_deleted_region_fails(self, regions):
        candidate = self.page(regions)
        candidate["logits"][0, 10] = -8
        self.assertEqual(missed(candidate, self.page(regions)), ["regions_changed"])

    @parameterized.parameters(([10], ["regions_changed"]), ([9, 10, 11], []))
    def test_another_proposal_is_a_tie_only_where_regions_crowd_the_end(self, regions, figures):
        candidate = self.page(regions)
        candidate["pred_boxes"][0, 10] = [0.1, 0.1, 0.05, 0.05]
        self.assertEqual(missed(candidate, self.page(regions)), figures)

    @parameterized.parameters(([10], ["mask_mismatch"]), ([9, 10, 11], []))
    def test_so_is_another_proposal_with_the_same_box(self, regions, figures):
        candidate = self.page(regions)
        candidate["out_masks"][0, 10] = np.roll(candidate["out_masks"][0, 10], 20, axis=0)
        self.assertEqual(missed(candidate, self.page(regions)), figures)
