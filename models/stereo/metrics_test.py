import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import Case, judge
from enginesmith.models.stereo.metrics import FP16_METRICS, ONNX_METRICS

TRUE = np.full((1, 1, 100, 100), 40.0)


class MetricsTest(parameterized.TestCase):
    @parameterized.parameters(
        (ONNX_METRICS, 10_000, 0.002, {"onnx_mean_px": 0.002}),
        (ONNX_METRICS, 20, 0.02, {"onnx_p99_9_px": 0.02}),
        (ONNX_METRICS, 5, 0.5, {}),
        (FP16_METRICS, 10_000, 0.2, {"mean_px": 0.2}),
        (FP16_METRICS, 60, -2, {"over_1px_percent": 0.6}),
        (FP16_METRICS, 40, 2, {}),
    )
    def test_each_limit_can_be_missed_alone(self, metrics, pixels, shift, missed):
        found = TRUE.copy()
        found.flat[:pixels] += shift
        cases = [Case(Sample("", {}), {"disparity": TRUE})]
        figures = judge("", "", cases, lambda _: {"disparity": found}, metrics).gate.figures
        self.assertEqual({f.metric: round(f.value, 6) for f in figures if not f.passed}, missed)
