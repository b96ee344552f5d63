import numpy as np
from absl.testing import absltest

from enginesmith.common.quantisation.reach import reach


def reached(samples, whole_range=0.0, probes=0.0):
    return reach(np.array([*samples, whole_range, probes]))


class ReachTest(absltest.TestCase):
    def test_equal_samples_still_get_room(self):
        self.assertAlmostEqual(reached([10] * 5), 13)

    def test_a_sample_twice_as_large_as_the_rest_means_that_another_may_double_it(self):
        self.assertBetween(reached([5, 5, 10, 5, 5]), 20, 25)

    def test_one_sample_does_not_show_that_a_quiet_channel_stays_so(self):
        peaks = np.array([[3.0, 1], [0, 0], [0, 0]])
        self.assertGreaterEqual(reach(peaks, lambda seen: 1 / seen), 3)

    def test_dim_samples_do_not_clip_an_inputs_whole_range(self):
        self.assertBetween(reached([10] * 5, whole_range=100), 100, 125)

    def test_a_probe_costs_at_most_one_bit(self):
        self.assertAlmostEqual(reached([10] * 5, probes=1e6), 26)
