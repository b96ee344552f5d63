import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from absl.testing import absltest

PACKAGE = Path(__file__).parents[2]


class LinterCase(absltest.TestCase):
    def setUp(self):
        # The linters skip or resolve the links that runfiles are made of.
        self.root = Path(self.create_tempdir()) / "enginesmith"
        shutil.copytree(PACKAGE, self.root)

    def files(self, *patterns):
        found = [str(path) for pattern in patterns for path in self.root.rglob(pattern)]
        self.assertNotEmpty(found)
        return found

    def assert_clean(self, *command, folder="."):
        result = subprocess.run(
            command, cwd=self.root / folder, capture_output=True, text=True, check=False
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)


class Ruff(LinterCase):
    def test_finds_nothing(self):
        self.assert_clean(sys.executable, "-m", "ruff", "check", *self.files("*.py"))

    def test_would_format_nothing(self):
        self.assert_clean(sys.executable, "-m", "ruff", "format", "--diff", *self.files("*.py"))


class Mypy(LinterCase):
    def test_finds_nothing_in_the_source(self):
        del os.environ["PYTHONPATH"]
        source = [
            name for name in self.files("*.py") if not re.search("/tests/|_test.py$", f"/{name}")
        ]
        self.assert_clean(
            sys.executable,
            "-P",
            "-m",
            "mypy",
            "--config-file=enginesmith/pyproject.toml",
            *source,
            folder="..",
        )


class Buildifier(LinterCase):
    def test_finds_nothing(self):
        program = Path(os.environ["BUILDIFIER"]).resolve()
        files = self.files("*.bzl", "*.bazel", "BUILD", "WORKSPACE")
        # The rules here are our own, whatever their names suggest.
        self.assert_clean(program, "-mode=check", "-lint=warn", "-warnings=-native-py", *files)


class Actionlint(LinterCase):
    def test_finds_nothing(self):
        self.assert_clean(Path(os.environ["ACTIONLINT"]).resolve(), *self.files("*.yml"))
