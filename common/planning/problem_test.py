import math

import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph import testing
from enginesmith.common.graph.contract import Contract
from enginesmith.common.planning.problem import Problem
from enginesmith.common.precision.formats import FP16, INT8
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.choose import runner_for

SAMPLES = testing.noise_samples({"x": (1, 16)})


def inputs_of_a_trial(to, samples):
    text = "g (float[N,16] x) => (float[N,16] y) { y = MatMul(x, w) }"
    model = testing.prepared(text, 19, w=testing.noise(0, 16, 16))
    Contract.of(model).with_ranges({"N": (1, 1, 8)}).write_into(model)
    criteria = Criteria([relative_error(0.05)])
    panel = Problem((model, Propagation(model, FP16)), to, samples, criteria, {}).panel()
    seen, reference = [], runner_for(model)

    def run(inputs):
        seen.append(inputs["x"])
        return reference(inputs)

    panel.complete(panel.tried(run), run, math.inf)
    return np.concatenate(seen)


class ProblemTest(parameterized.TestCase):
    @parameterized.parameters((FP16,), (INT8,))
    def test_no_input_of_a_trial_is_made_from_a_held_out_sample(self, to):
        """Neither a larger batch, nor the sample stretched over the input's whole range."""
        turned = [Sample(sample.name, {"x": sample.inputs["x"][:, ::-1]}) for sample in SAMPLES]
        usual = inputs_of_a_trial(to, SAMPLES)
        self.assertTrue(np.array_equal(inputs_of_a_trial(to, [*SAMPLES[:3], turned[3]]), usual))
        self.assertFalse(np.array_equal(inputs_of_a_trial(to, [turned[0], *SAMPLES[1:]]), usual))
