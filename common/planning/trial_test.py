import math

from absl.testing import absltest

from enginesmith.common.planning.trial import AIM, likely_error


class LikelyErrorTest(absltest.TestCase):
    def test_there_is_room_for_other_inputs_and_more_if_one_is_over_its_limit(self):
        self.assertBetween(likely_error([0.65] * 20), 0.7, AIM)
        self.assertGreater(likely_error([0.65] * 19 + [1.1]), AIM)

    def test_one_flipped_choice_in_twenty_is_no_miss_and_three_are(self):
        self.assertLess(likely_error([0.5] * 19 + [14]), AIM)
        self.assertEqual(likely_error([0.5] * 17 + [math.inf] * 3), math.inf)
