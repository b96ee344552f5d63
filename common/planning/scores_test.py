"""Scores, costs and the solver together, against the emulation of every plan of a small graph."""

import collections
import itertools
from unittest import mock

import numpy as np
from absl.testing import parameterized

from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error, worst_output
from enginesmith.common.graph import testing
from enginesmith.common.planning import tape
from enginesmith.common.planning.cost import Costs
from enginesmith.common.planning.problem import Problem
from enginesmith.common.planning.scores import Scores
from enginesmith.common.planning.solver import solve, total
from enginesmith.common.precision.formats import BF16, FP8, FP16, INT8, Scaled
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.choose import runner_for

GRAPH = """g (float[32,64] x) => (float[32,64] y) <float k = {6}> {
    a = MatMul(x, u)  r = Relu(a)  f = Add(r, k)  n = LayerNormalization(f, gain)
    b = MatMul(n, v)  t = Tanh(b)  y = MatMul(t, w) }"""
WEIGHTS = {name: testing.noise(seed, 64, 64, scale=0.15) for seed, name in enumerate("uvw")}


def subject_of(model, to, shape):
    propagation = Propagation(model, FP16 if isinstance(to, Scaled) else to)
    samples = testing.noise_samples({"x": shape}, 8)
    return Problem((model, propagation), to, samples, Criteria([relative_error(1)]), {})


def scored(problem, sites):
    scores = Scores()
    for case in problem.trials.cases:
        scores.measure(problem.survey.interpreter, sites, case)
    return scores.terms(sites)


def costs_of(problem, sites):
    costs = Costs(sites, problem.survey)
    return [*costs.of_kernels(), *costs.of_arithmetic()]


class BruteForceTest(parameterized.TestCase):
    def setUp(self):
        self.model = testing.prepared(GRAPH, 19, gain=np.ones(64, np.float32), **WEIGHTS)

    @parameterized.parameters(FP16, BF16, INT8, FP8)
    def test_scores_predict_each_plans_error_and_the_solver_picks_a_cheapest(self, to):
        problem = subject_of(self.model, to, (32, 64))
        errors, costs = scored(problem, sites := problem.sites()), costs_of(problem, sites)
        options = {site: formats[:2] for site, formats in sites.options.items()}
        every = [dict(zip(options, f, strict=True)) for f in itertools.product(*options.values())]

        def measured(formats):
            plan = sites.plan(formats, collections.defaultdict(str))
            run = runner_for(problem.converted(plan))
            return np.mean([worst_output(case.compared(run)) for case in problem.trials.cases])

        real = np.array(list(map(measured, every[:-1])))  # The last may have no rounding.
        predicted = np.sqrt([total(errors, formats) for formats in every[:-1]])
        np.testing.assert_allclose(predicted, real, rtol=0.35)
        self.assertGreater(np.corrcoef(predicted, real)[0, 1], 0.95)

        budget = real[0] / 2
        found = solve(options, costs, [(errors, budget**2)])
        sure = [f for f, error in zip(every, [*real, 0], strict=True) if error < budget / 1.35]
        self.assertLess(measured(found), 1.35 * budget)
        self.assertLessEqual(total(costs, found), min(total(costs, formats) for formats in sure))

    @parameterized.parameters({"_IN_MEMORY": 0}, {"_SEGMENT": 1, "_STORED": 1})
    def test_tensors_that_wait_on_the_disk_or_are_computed_again_score_the_same(self, **limits):
        problem = subject_of(self.model, FP16, (32, 64))
        expected = scored(problem, sites := problem.sites())
        with mock.patch.multiple(tape, **limits):
            self.assertEqual(scored(problem, sites), expected)


class CostTest(parameterized.TestCase):
    @parameterized.parameters((8, FP16), (256, INT8))
    def test_a_lone_layer_gets_8_bits_only_if_that_pays_for_quantising(self, channels, wanted):
        kind = f"float[1,{channels},32,32]"
        text = f"""g ({kind} x) => ({kind} y) {{
            p = MaxPool<kernel_shape=[1,1]>(x)  y = Conv<pads=[1,1,1,1]>(p, k) }}"""
        model = testing.prepared(text, 19, k=testing.noise(0, channels, channels, 3, 3, scale=0.1))
        problem = subject_of(model, INT8, (1, channels, 32, 32))
        found = solve((sites := problem.sites()).options, costs_of(problem, sites))
        self.assertEqual(found[sites.of(model.graph[-1])], wanted)
