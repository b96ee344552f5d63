import numpy as np
from absl.testing import absltest

from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.queries import decode, match

BOXES = np.array([[0, 0, 100, 100], [200, 0, 300, 80], [50, 200, 150, 390]], float)
CHANCES = np.array([[0.9, 0.05], [0.1, 0.8], [0.7, 0.2]])
FOUND = Objects.candidates(CHANCES, BOXES)


class QueriesTest(absltest.TestCase):
    def test_the_order_of_queries_does_not_matter(self):
        matching = match(FOUND, FOUND[[2, 0, 1]])
        self.assertEqual(matching.partner.tolist(), [1, 2, 0])
        self.assertEqual((matching.changed_percent, matching.box_error), (0, 0))

    def test_a_shifted_box_shows_in_pixels(self):
        self.assertEqual(match(FOUND, Objects.candidates(CHANCES, BOXES + 7)).box_error, 7)

    def test_a_changed_class_and_a_lost_object_count_as_changes(self):
        for row in ([0.05, 0.9], [0.1, 0.05]):
            changed = Objects.candidates(np.array([row, *CHANCES[1:]]), BOXES)
            self.assertAlmostEqual(match(FOUND, changed).changed_percent, 100 / 3)

    def test_two_empty_lists_are_no_evidence_unless_the_best_queries_are_judged(self):
        faint = Objects.candidates(CHANCES / 100, BOXES)
        self.assertTrue(np.isnan(match(faint, faint).changed_percent))
        for chances, boxes in ((faint.chances, BOXES + 500), (faint.chances[:, ::-1], BOXES)):
            matching = match(faint, Objects.candidates(chances, boxes), at_least=3)
            self.assertEqual(matching.changed_percent, 100)

    def test_decoding_gives_corners_in_pixels_and_drops_the_background(self):
        found = decode(np.log([[1, 3, 4]]), np.array([[0.5, 0.5, 0.2, 0.4]]), 100, 200, True)
        np.testing.assert_allclose(found.chances, [[1 / 8, 3 / 8]])
        np.testing.assert_allclose(found.boxes, [[80, 30, 120, 70]])
