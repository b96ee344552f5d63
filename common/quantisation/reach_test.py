import numpy as np
from absl.testing import absltest

from enginesmith.common.quantisation.reach import reach


class ReachTest(absltest.TestCase):
    def test_equal_samples_still_get_room(self):
        self.assertAlmostEqual(reach(np.full(5, 10.0)), 13)

    def test_a_sample_twice_as_large_as_the_rest_means_that_another_may_double_it(self):
        self.assertBetween(reach(np.array([5.0, 5, 10, 5, 5])), 20, 25)
