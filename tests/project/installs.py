"""Installs the project for real, from the package index, in the ways that the manual gives.

It needs git, and `python3.10` on PATH or in ENGINESMITH_PYTHON_3_10.
"""

import os
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from absl.testing import absltest, parameterized
from PIL import Image

from enginesmith.models.stereo.pairs import motorcycle
from enginesmith.tests.support import commands

CHECKOUT = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", Path(__file__).resolve().parents[2]))
PYTHON_3_10 = os.environ.get("ENGINESMITH_PYTHON_3_10", "python3.10")
SMALL = ("--height=64", "--width=128", "--max_disp=32", "--valid_iters=1")
ON_THE_LOWEST_VERSIONS = (
    "enginesmith.tests.graphs.traps_test",
    "enginesmith.tests.graphs.any_graph_test",
    "enginesmith.tests.export.export_function_test",
    "enginesmith.tests.export.own_model_test",
    "enginesmith.tests.deploy.load_test",
)
PROGRAM = """
import enginesmith
model = enginesmith.load("m.report.json")
print(model, model.predict("left.png", "right.png")["disparity"].shape)
"""


class InstallTest(parameterized.TestCase):
    shared: Path
    files: Path
    wheel: Path
    lowest: Path

    @classmethod
    def setUpClass(cls) -> None:
        cls.shared = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.files = cls.shared / "files"
        commands.succeeding("export", "stereo", *SMALL, "-o", cls.files / "m.onnx")
        pair, _ = motorcycle(64, 128)
        for name, pixels in (("left", pair.left), ("right", pair.right)):
            Image.fromarray(pixels.astype(np.uint8)).save(cls.files / f"{name}.png")
        build = sys.executable, "-P", "-m", "hatchling", "build", "-t", "wheel", "-d", cls.shared
        subprocess.run(build, cwd=CHECKOUT, check=True)
        (cls.wheel,) = cls.shared.glob("*.whl")
        cls.lowest = cls.shared / "lowest.txt"
        cls.lowest.write_text((CHECKOUT / "light.txt").read_text().replace(">=", "=="))

    def setUp(self) -> None:
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        shutil.copytree(self.files, self.folder, dirs_exist_ok=True)

    def call(self, program: str, *words: object, status: int = 0, **more: str) -> str:
        bazels = ("PYTHONPATH", "BUILD_WORKING_DIRECTORY")
        environment = {k: v for k, v in os.environ.items() if k not in bazels} | more
        command = [str(word) for word in (self.folder / "venv/bin" / program, *words)]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, status, done.stdout[-3000:] + done.stderr[-3000:])
        return done.stdout + done.stderr

    @parameterized.parameters("a wheel, with the lowest versions", "a git URL", "a newer Python")
    def test_the_light_installation_runs_checks_and_builds(self, way: str) -> None:
        python = sys.executable if "newer" in way else PYTHON_3_10
        subprocess.run([python, "-m", "venv", self.folder / "venv"], check=True)
        if "newer" in way:
            self.call("pip", "install", "-r", CHECKOUT / "light.txt")
            self.call("pip", "install", "--no-deps", CHECKOUT)
        elif "wheel" in way:
            self.call("pip", "install", "-c", self.lowest, self.wheel)
        else:
            self.call("pip", "install", f"git+{CHECKOUT.as_uri()}")
        self.assertNotRegex(
            self.call("pip", "freeze"),
            "(?mi)^(torch|transformers|nvidia|cuda.toolkit|plyfile|pillow.heif)",
        )
        self.assertIn(
            "m.onnx on cpu, in ONNX Runtime (64, 128)", self.call("python", "-c", PROGRAM)
        )
        (self.folder / "K.txt").write_text("100 0 64 0 100 32 0 0 1\n0.1")
        for words in (
            "verify m.report.json",
            "build m.report.json",
            "check m.report.json",
            "build m_fp16.onnx -o again.engine",
            "check m.onnx m_fp16.onnx --random-samples 1 --budget 0.1",
            "bench m.report.json --runs 2",
            "run stereo m.report.json left.png right.png --intrinsics K.txt",
            "compare m.report.json m.report.json",
            "bundle triton m.report.json -o served",
            "doctor",
        ):
            self.call("enginesmith", *words.split())
        for words in ("export stereo", "run doclayout m.onnx left.png"):
            said = self.call("enginesmith", *words.split(), status=1)
            self.assertRegex(said, "is not installed. Run `pip install")

    def test_the_exports_work_with_the_lowest_versions(self) -> None:
        """Those of the light list. The other bounds are the locked versions."""
        subprocess.run([sys.executable, "-m", "venv", self.folder / "venv"], check=True)
        self.call("pip", "install", "-r", self.lowest)
        locked = next(folder for folder in site.getsitepackages() if Path(folder, "torch").is_dir())
        next(self.folder.glob("venv/lib/*/site-packages")).joinpath("rest.pth").write_text(locked)
        (self.folder / "enginesmith").symlink_to(CHECKOUT)
        for test in ON_THE_LOWEST_VERSIONS:
            self.call("python", "-m", "enginesmith.tools.python.private.run_tests", test)


if __name__ == "__main__":
    absltest.main()
