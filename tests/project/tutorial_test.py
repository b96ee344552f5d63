"""Follows docs/tutorial.md: saves its files, runs its commands, and looks for what it shows."""

import contextlib
import io
import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

from absl.testing import absltest

from enginesmith.tests.support import commands

PAGE = (Path(__file__).parents[2] / "docs/tutorial.md").read_text(encoding="utf-8")
_FILE = re.compile(r"`(\w+\.py)`:\n\n```python\n(.*?)```", re.DOTALL)


def without_figures(text):
    """They differ between CPUs."""
    return re.sub(r" +[\d.e-]+  limit|limit of [\d.]+", "", text)


class TutorialTest(absltest.TestCase):
    def test_each_command_ends_and_prints_as_the_page_says(self):
        self.enter_context(contextlib.chdir(self.create_tempdir()))
        self.enter_context(mock.patch.object(sys, "path", list(sys.path)))
        for name, code in _FILE.findall(PAGE):
            Path(name).write_text(code, encoding="utf-8")
        printed, statuses = "", []
        for line in re.findall(r"^ {4}(.+)", _FILE.sub("", PAGE), re.MULTILINE):
            if line.startswith("enginesmith "):
                outcome = commands.enginesmith(*shlex.split(line, comments=True)[1:])
                self.assertEqual(outcome.status, int(line.endswith("# exits 1")), outcome.err)
                printed, statuses = outcome.out, [*statuses, outcome.status]
                if outcome.status:
                    self.assertRegex(
                        outcome.err, r"A limit of [34][.\d]* for worst_level can be met"
                    )
            elif line.startswith("python "):
                with contextlib.redirect_stdout(io.StringIO()) as out:
                    runpy.run_path(line.split()[1])
                printed = out.getvalue()
            else:
                self.assertIn(without_figures(line), without_figures(printed))
        self.assertEqual(statuses, [0, 1, 0, 0])
