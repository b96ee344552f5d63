import numpy as np
from absl.testing import absltest

from enginesmith.common.graph import testing
from enginesmith.common.quantisation.rounding import compensated


class CompensatedTest(absltest.TestCase):
    def test_on_unseen_correlated_inputs_it_halves_the_error_of_plain_rounding(self):
        mixing, weights = testing.noise(0, 12, 150), testing.noise(1, 20, 150, scale=10)
        seen, unseen = (testing.noise(seed, 500, 12) @ mixing for seed in (2, 3))
        found = compensated(weights, seen.T @ seen, np.rint, 0.05)
        np.testing.assert_equal(found, np.rint(found))
        ours, plain = (np.linalg.norm(unseen @ (w - weights).T) for w in (found, np.rint(weights)))
        self.assertLess(ours, plain / 2)

    def test_independent_inputs_leave_nothing_to_compensate(self):
        weights = testing.noise(1, 3, 70, scale=10)
        np.testing.assert_equal(compensated(weights, np.eye(70), np.rint, 0.1), np.rint(weights))
