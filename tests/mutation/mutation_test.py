"""No damage that moves a task's result past its limit gets through a gate."""

import dataclasses
import os
from pathlib import Path

from absl.testing import parameterized

from enginesmith.tests.mutation.campaign import mutants
from enginesmith.tests.mutation.families import FAMILIES

# A pass of these takes seconds, so they have a target of their own.
LARGE = ("sharp", "doclayout")
COUNTS = {"sharp": 6, "doclayout": 11, "stereo": 16}  # //tools/benchmarks:mutation does more.


class MutationTest(parameterized.TestCase):
    @parameterized.parameters(*(f for f in FAMILIES if (f in LARGE) == ("LARGE" in os.environ)))
    def test_every_damage_that_matters_fails_the_gate(self, family):
        folder = Path(self.create_tempdir())
        for subject in FAMILIES[family](folder):
            found = list(mutants(subject, COUNTS.get(family, 48), folder))
            self.assertEmpty([mutant for mutant in found if mutant.escaped], subject.path.name)
            self.assertGreaterEqual(len({mutant.kind for mutant in found if mutant.matters}), 3)

    def test_a_gate_that_passes_everything_is_found_out(self):
        folder = Path(self.create_tempdir())
        subject = next(FAMILIES["imx"](folder))
        passed = subject.gate(subject.path)
        self.assertEqual(passed.gate.status, "passed")
        blind = dataclasses.replace(subject, gate=lambda _: passed)
        self.assertTrue(any(mutant.escaped for mutant in mutants(blind, 8, folder)))
