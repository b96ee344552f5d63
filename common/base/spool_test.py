import tracemalloc

import numpy as np
from absl.testing import absltest

from enginesmith.common.base.spool import Spool


class SpoolTest(absltest.TestCase):
    def test_what_comes_back_is_what_went_in(self):
        spool = Spool()
        given = [
            {"x": np.full((40, 40), n, np.float32).T, "word": np.array(str(n))} for n in range(20)
        ]
        for before, after in zip(given, [spool.keep(arrays) for arrays in given], strict=True):
            np.testing.assert_equal(dict(after), before)

    def test_memory_does_not_grow_with_the_number_of_arrays(self):
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        spool = Spool()
        kept = [spool.keep({"x": np.full(2**18, n, np.uint8)}) for n in range(200)]
        self.assertLess(tracemalloc.get_traced_memory()[1], 20 * 2**18)
        self.assertEqual(kept[199]["x"][-1], 199)
