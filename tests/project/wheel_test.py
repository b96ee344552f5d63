"""Builds the wheel, installs it outside the checkout, and runs it.

Its dependencies are the locked ones, since a test has no network.
"""

import ast
import email
import importlib.metadata
import os
import shutil
import site
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import tomllib
from absl.testing import absltest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PACKAGE = Path(__file__).parents[2]
LEFT_OUT = ("_test.py", "BUILD", ".bzl")
# The modules that only an extra brings, or that come with one of its libraries.
OPTIONAL = {"edgemdt_cl", "edgemdt_tpc", "mct_quantizers", "model_compression_toolkit", "tensorrt"}
OPTIONAL |= {"triton_python_backend_utils"}
RECIPE = """import enginesmith, torch
def make():
    torch.manual_seed(0)
    module, samples = torch.nn.Linear(8, 8), [torch.randn(2, 8)]
    return enginesmith.recipe_for(module, samples, exporter="torchscript")
"""


def run(*command, folder):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, check=False
    )


class WheelTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        source, venv = shutil.copytree(PACKAGE, cls.folder / "source"), cls.folder / "venv"

        def step(*command, folder=cls.folder):
            done = run(*command, folder=folder)
            assert done.returncode == 0, done.stdout + done.stderr

        step(sys.executable, "-P", "-m", "hatchling", "build", "-t", "wheel", folder=source)
        cls.wheel = cls.enterClassContext(
            zipfile.ZipFile(shutil.move(*source.glob("dist/*"), cls.folder))
        )
        models = (path for path in source.glob("models/**/*") if path.is_file())
        cls.models = [f"enginesmith/{path.relative_to(source)}" for path in models]
        shutil.rmtree(source)
        step(sys.executable, "-m", "venv", "--without-pip", venv)
        (next(venv.glob("lib/*/site-packages")) / "locked.pth").write_text(
            site.getsitepackages()[0]
        )
        step(venv / "bin/python", "-m", "pip", "install", "--no-index", cls.wheel.filename)
        cls.command = venv / "bin/enginesmith"

    def test_it_is_one_typed_package_with_no_tests_or_build_files(self):
        names = self.wheel.namelist()
        self.assertEqual(
            {n.split("/")[0] for n in names if ".dist-info/" not in n}, {"enginesmith"}
        )
        self.assertContainsSubset(
            {"enginesmith/py.typed", "enginesmith/models/hf/bundled/texts.txt"}, names
        )
        self.assertEmpty([n for n in names if n.endswith(LEFT_OUT)])
        needed = [n for n in self.models if not n.endswith((*LEFT_OUT, ".HEIC", ".pyc"))]
        self.assertContainsSubset(needed, names)

    def test_every_module_that_it_imports_is_its_own_or_declared(self):
        (name,) = (n for n in self.wheel.namelist() if n.endswith("/METADATA"))
        listed = map(
            Requirement, email.message_from_bytes(self.wheel.read(name)).get_all("Requires-Dist")
        )
        declared = {
            canonicalize_name(r.name) for r in listed if not r.marker or r.marker.evaluate()
        }
        self.assertLen(declared & {"onnxruntime", "onnxruntime-gpu"}, 1)
        imported = set()
        for source in (n for n in self.wheel.namelist() if n.endswith(".py")):
            for node in ast.walk(ast.parse(self.wheel.read(source))):
                imported |= {a.name for a in node.names} if isinstance(node, ast.Import) else set()
                imported |= {node.module} if isinstance(node, ast.ImportFrom) else set()
        names = self.wheel.namelist()
        for path in (m.replace(".", "/") for m in imported if m.startswith("enginesmith.")):
            self.assertTrue(any(n.startswith((f"{path}.py", f"{path}/")) for n in names), path)
        owners = importlib.metadata.packages_distributions()
        for module in (
            {m.split(".")[0] for m in imported}
            - OPTIONAL
            - sys.stdlib_module_names
            - {"enginesmith"}
        ):
            self.assertTrue(declared & set(map(canonicalize_name, owners[module])), module)

    def test_python_3_10_gets_the_light_list_and_the_rest_is_no_older_than_the_lock(self):
        listed = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["dependencies"]
        light = (PACKAGE / "light.txt").read_text().splitlines()[1:]
        self.assertEqual(listed[: len(light)], light)
        for needed in (Requirement(line) for line in listed if line not in light):
            self.assertFalse(needed.marker.evaluate({"python_version": "3.10"}))
            (bound,) = needed.specifier
            self.assertStartsWith(importlib.metadata.version(needed.name), bound.version)

    def test_each_machine_gets_one_onnx_runtime_and_a_jetson_no_pytorch(self):
        listed = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["dependencies"]
        telling = {"onnxruntime", "onnxruntime-gpu", "tensorrt-rtx", "torch"}
        for *machine, wanted in (
            ("x86_64", "6.8.0-generic", "3.10", {"onnxruntime-gpu", "tensorrt-rtx"}),
            ("aarch64", "6.11.0-1016-nvidia", "3.12", {"onnxruntime-gpu", "tensorrt-rtx", "torch"}),
            ("aarch64", "5.15.148-tegra", "3.10", {"onnxruntime"}),
            ("aarch64", "6.8.12-tegra", "3.12", {"onnxruntime"}),
        ):
            facts = ("platform_machine", "platform_release", "python_version")
            there = dict(zip(facts, machine, strict=True))
            found = {
                r.name for r in map(Requirement, listed) if r.marker and r.marker.evaluate(there)
            }
            self.assertEqual(found & telling, wanted)

    def test_the_command_builds_an_engine_with_no_extra(self):
        (self.folder / "mine.py").write_text(RECIPE)
        done = run(
            self.command, "export", "torch", "mine.py:make", "-o", "m.onnx", folder=self.folder
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        report = "m.report.json"
        self.assertIn(".engine", run(self.command, "verify", report, folder=self.folder).stdout)

    def test_a_missing_extra_is_named_with_the_line_to_type(self):
        """The second command first reads the starter and its samples from the wheel."""
        for words, extra in (
            ("export imx -m a.pt", "imx"),
            ("export stereo --backend tensorrt", "tensorrt"),
        ):
            done = run(self.command, *words.split(), folder=self.folder)
            self.assertEqual(done.returncode, 1)
            self.assertIn(f'pip install ".[{extra}]"', done.stderr)
