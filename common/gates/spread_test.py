from absl.testing import parameterized

from enginesmith.common.gates.spread import likely_error


class SpreadTest(parameterized.TestCase):
    def test_a_wider_spread_needs_a_lower_aim(self):
        self.assertGreater(likely_error([0.4, 0.5, 0.625]), likely_error([0.5, 0.5, 0.5]))

    def test_one_outlier_among_many_does_not_set_the_aim(self):
        self.assertEqual(likely_error([0.5] * 19 + [14]), 0.5)
