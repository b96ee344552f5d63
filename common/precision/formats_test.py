import ml_dtypes
import numpy as np
from absl.testing import absltest

from enginesmith.common.precision.formats import FP8, INT8


class ScaledTest(absltest.TestCase):
    def test_fp8_rounds_as_its_type_does_ties_and_subnormals_too(self):
        points = np.arange(127, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)
        between = [points[:-1] + share * np.diff(points) for share in (0, 0.3, 0.5, 0.7)]
        values = np.concatenate([*between, *map(np.negative, between)], dtype=np.float32)
        expected = values.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        np.testing.assert_equal(FP8.nearest(values) + 0, expected + 0)

    def test_both_saturate(self):
        values = np.array([-1e9, -2.5, 3.5, 1e9], np.float32)
        self.assertEqual(INT8.rounded(values).tolist(), [-128, -2, 4, 127])
        self.assertEqual(FP8.rounded(values).astype(float).tolist(), [-448, -2.5, 3.5, 448])
