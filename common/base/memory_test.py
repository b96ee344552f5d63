import gc
import weakref

import numpy as np
from absl.testing import absltest

from enginesmith.common.base.memory import release_memory


class Cycle:
    def __init__(self, size):
        self.itself, self.weights = self, np.ones(size, np.uint8)


class MemoryTest(absltest.TestCase):
    def test_only_garbage_that_is_worth_a_collection_gets_one(self):
        gc.disable()
        self.addCleanup(gc.enable)
        first = Cycle(3 * 10**8)
        release_memory()
        small = weakref.ref(Cycle(10**6))
        release_memory()
        self.assertIsNotNone(small())
        large = weakref.ref(Cycle(3 * 10**8))
        release_memory()
        self.assertEqual((small(), large(), first.weights[0]), (None, None, 1))
