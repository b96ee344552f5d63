import numpy as np
from absl.testing import parameterized

from enginesmith.common.gates.spread import likely_error, share_within


class SpreadTest(parameterized.TestCase):
    def test_a_wider_spread_needs_a_lower_aim(self):
        self.assertGreater(likely_error([0.4, 0.5, 0.625]), likely_error([0.5, 0.5, 0.5]))

    def test_one_outlier_among_many_does_not_set_the_aim(self):
        self.assertEqual(likely_error([0.5] * 19 + [14]), 0.5)

    @parameterized.product(count=(2, 4, 28), centre=(0.4, 0.7, 0.9))
    def test_the_stated_share_is_not_above_the_true_one_on_average(self, count, centre):
        errors = centre * np.exp(0.3 * np.random.default_rng(0).standard_normal((300, count)))
        stated = np.mean([share_within(row.tolist(), count) for row in errors])
        self.assertBetween(stated, np.mean(errors <= 1) - 0.15, np.mean(errors <= 1) + 0.01)
