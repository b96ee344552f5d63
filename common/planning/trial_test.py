import math

from absl.testing import absltest

from enginesmith.common.planning.trial import likely_error


class LikelyErrorTest(absltest.TestCase):
    def test_a_wider_spread_leaves_more_room(self):
        self.assertGreater(likely_error([0.1] * 8 + [0.5] * 3), likely_error([0.5] * 11))
        self.assertGreater(likely_error([0.5] * 11), 0.5)

    def test_one_flipped_choice_in_twenty_does_not_count_and_three_do(self):
        self.assertEqual(likely_error([0.5] * 19 + [14]), likely_error([0.5] * 20))
        self.assertEqual(likely_error([0.5] * 17 + [math.inf] * 3), math.inf)
