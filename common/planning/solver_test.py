import itertools

import numpy as np
from absl.testing import parameterized

from enginesmith.common.planning.solver import Term, solve, total


def random_terms(chance, options, count):
    def condition():
        sites = chance.choice(len(options), chance.integers(1, 3))
        return [(s, list(chance.choice(options[s], chance.integers(1, 3)))) for s in sites.tolist()]

    sizes = chance.integers(1, 3, count)
    return [Term(chance.lognormal(0, 2), [condition() for _ in range(n)]) for n in sizes]


class SolverTest(parameterized.TestCase):
    @parameterized.parameters(range(25))
    def test_it_is_within_3_percent_of_brute_force(self, seed):
        chance = np.random.default_rng(seed)
        options = {site: ["a", "b", "c"][: chance.integers(1, 4)] for site in range(7)}
        costs, errors = (random_terms(chance, options, 15) for _ in range(2))
        every = [dict(enumerate(each)) for each in itertools.product(*options.values())]
        bound = np.median([total(errors, choice) for choice in every]) * 1.0001
        best = min(total(costs, choice) for choice in every if total(errors, choice) <= bound)
        found = solve(options, costs, [(errors, bound)])
        self.assertLessEqual(total(errors, found), bound)
        gap = 0.031 * abs(best - total(costs, every[0])) + 1e-9
        self.assertBetween(total(costs, found), best - 1e-9, best + gap)

    def test_a_bound_that_no_choice_meets_gives_none(self):
        errors = [Term(2, [[("s", ["a"])]]), Term(1, [[("s", ["b"])]])]
        self.assertIsNone(solve({"s": "ab"}, [], [(errors, 0.5)]))
        self.assertEqual(solve({"s": "ab"}, [], [(errors, 1)]), {"s": "b"})
