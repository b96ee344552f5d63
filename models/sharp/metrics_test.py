import math

import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import Case, judge
from enginesmith.models.sharp import conventions as graph
from enginesmith.models.sharp.metrics import FP16_LIMITS, metrics

COUNT = 1000
REFERENCE = {
    graph.POSITIONS: np.tile([0.0, 3, 4], (1, COUNT, 1)),
    graph.SCALES: np.full((1, COUNT, 3), 1e-3),
    graph.ROTATIONS: np.tile([1.0, 0, 0, 0], (1, COUNT, 1)),
    graph.COLOURS: np.full((1, COUNT, 3), 0.5),
    graph.OPACITIES: np.full((1, COUNT), 0.1),
}
DEGREE = [math.cos(math.radians(0.5)), 0, math.sin(math.radians(0.5)), 0]


def gate_with(output, count, value):
    candidate = REFERENCE | {output: REFERENCE[output].copy()}
    candidate[output][0, :count] = value
    return judge(
        "", "", [Case(Sample("", {}), REFERENCE)], lambda _: candidate, metrics(FP16_LIMITS)
    ).gate


class MetricsTest(parameterized.TestCase):
    @parameterized.parameters(
        (graph.POSITIONS, 20, [0.1, 3, 4], "position_p99", 2),
        (graph.SCALES, 20, [1e-3, 1.02e-3, 1e-3], "scale_p99", 2),
        (graph.ROTATIONS, 20, DEGREE, "rotation_p99", 1),
        (graph.POSITIONS, 9, [0.5, 3, 4], "position_p99_9", 10),
        (graph.POSITIONS, 1, [1.4, 3, 4], "position_max", 28),
        (graph.SCALES, 9, [1e-3, 1.1e-3, 1e-3], "scale_p99_9", 10),
        (graph.SCALES, 1, [1e-3, 1.3e-3, 1e-3], "scale_max", 30),
        (graph.ROTATIONS, 9, [0, 0, 0, 0], "rotation_p99_9", 180),
        (graph.COLOURS, 1, [0.5, 0.5, 0.53], "colour_max", 0.03),
        (graph.OPACITIES, 1, 0.89, "opacity_max", 0.79),
    )
    def test_each_limit_can_be_missed(self, output, count, value, metric, error):
        (missed,) = (f for f in gate_with(output, count, value).figures if not f.passed)
        self.assertEqual(missed.metric, metric)
        self.assertAlmostEqual(missed.value, error)

    def test_the_opposite_quaternion_is_the_same_rotation(self):
        gate = gate_with(graph.ROTATIONS, COUNT, [-1, 0, 0, 0])
        self.assertEqual([figure.value for figure in gate.figures], [0] * 20)
