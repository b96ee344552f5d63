import numpy as np
from absl.testing import absltest

from enginesmith.common.gates.detections import Detections, decode, match

BOXES = np.array([[0, 0, 100, 100], [200, 0, 300, 80], [50, 200, 150, 390]], float)
CHANCES = np.array([[0.9, 0.05], [0.1, 0.8], [0.7, 0.2]])
FOUND = Detections(CHANCES, BOXES)


class DetectionsTest(absltest.TestCase):
    def test_the_order_of_queries_does_not_matter(self):
        matching = match(FOUND, Detections(CHANCES[[2, 0, 1]], BOXES[[2, 0, 1]]), 0.5)
        self.assertEqual(matching.partner.tolist(), [1, 2, 0])
        self.assertEqual((matching.changed_share, matching.box_error), (0, 0))

    def test_a_shifted_box_shows_in_pixels(self):
        self.assertEqual(match(FOUND, Detections(CHANCES, BOXES + 7), 0.5).box_error, 7)

    def test_a_changed_class_and_a_lost_object_count_as_changes(self):
        for row in ([0.05, 0.9], [0.1, 0.05]):
            chances = np.array([row, *CHANCES[1:]])
            self.assertAlmostEqual(
                match(FOUND, Detections(chances, BOXES), 0.5).changed_share, 1 / 3
            )

    def test_two_empty_lists_are_no_evidence_unless_the_best_queries_are_judged(self):
        faint = Detections(CHANCES / 100, BOXES)
        self.assertTrue(np.isnan(match(faint, faint, 0.5).changed_share))
        self.assertEqual(
            match(faint, Detections(faint.chances, BOXES + 500), 0.5, 3).changed_share, 1
        )
        self.assertEqual(
            match(faint, Detections(faint.chances[:, ::-1], BOXES), 0.5, 3).changed_share, 1
        )

    def test_decoding_gives_corners_in_pixels_and_drops_the_background(self):
        found = decode(np.log([[1, 3, 4]]), np.array([[0.5, 0.5, 0.2, 0.4]]), 100, 200, True)
        np.testing.assert_allclose(found.chances, [[1 / 8, 3 / 8]])
        np.testing.assert_allclose(found.boxes, [[80, 30, 120, 70]])
