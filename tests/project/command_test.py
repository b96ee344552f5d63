import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.tests.support import commands
from enginesmith.tools.cli.models import MODELS
from enginesmith.trt import machine

# Runs the commands, and says after each which of some libraries have been imported.
SPY = """
import contextlib, sys
from enginesmith.tools.cli.main import main
for words in sys.argv[1:]:
    with contextlib.suppress(SystemExit):
        main(words.split())
    print("imported", sorted({"numpy", "onnx", "torch", "transformers"} & sys.modules.keys()))
"""


class CommandTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir("où l'on est"))
        model = testing.proto(
            "g (float[N,8] x) => (float[N,8] y) { y = MatMul(x, w) }", w=testing.noise(0, 8, 8)
        )
        self.model = testing.saved(self.folder, model)
        np.savez(self.folder / "s.npz", x=testing.noise(1, 2, 8))

    def imported(self, *lines):
        environment = os.environ | {"BUILD_WORKING_DIRECTORY": str(self.folder)}
        done = subprocess.run(
            [sys.executable, "-c", SPY, *lines],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )
        return dict(zip(lines, re.findall("^imported (.*)", done.stdout, re.M), strict=True))

    def test_help_imports_no_heavy_library(self):
        models = (f"{command} {name}" for command in ("export", "run") for name in MODELS)
        lines = [f"{words} --help" for words in ("", "fp16", "verify", *models)]
        self.assertEqual(self.imported(*lines), dict.fromkeys(lines, "[]"))

    def test_onnx_commands_need_no_torch_and_work_where_the_user_stands(self):
        lines = (
            "fp16 model.onnx --samples s.npz -o half.onnx",
            "check model.onnx half.onnx --samples s.npz",
            "build half.onnx -o half.engine --axis N=1:2:4 --backend rtx",
        )
        self.assertEqual(self.imported(*lines), dict.fromkeys(lines, "['numpy', 'onnx']"))
        self.assertContainsSubset(
            {"half.onnx", "half.plan.json", "half.engine"}, {p.name for p in self.folder.iterdir()}
        )

    def test_trtexecs_spelling_gives_several_profiles(self):
        shapes = """--profile=0 --optShapes=x:1x8
            --profile=1 --minShapes=x:2x8 --optShapes='x':3x8 --maxShapes=x:4x8"""
        built = commands.succeeding(
            "build", self.model, "-o", self.folder / "m.engine", "--json", *shapes.split()
        )
        report = json.loads(built.out)
        self.assertEqual(
            report["engine"]["profiles"], [{"x": [[1, 8]] * 3}, {"x": [[2, 8], [3, 8], [4, 8]]}]
        )
        self.assertEqual(report["gates"][-1]["status"], "not run")

    def test_an_engine_over_the_memory_limit_is_not_written(self):
        engine = self.folder / "m.engine"
        outcome = commands.enginesmith(
            "build", self.model, "-o", engine, "--opt-shapes=x:1x8", "--max-memory=1B"
        )
        self.assertEqual((outcome.status, engine.exists()), (1, False))
        self.assertIn("memory gate failed", outcome.err)

    @parameterized.parameters(
        ("fp16 s.npz --samples s.npz -o o.onnx", "not an ONNX file"),
        ("fp16 model.onnx --samples s.npz -o model.onnx", "would overwrite"),
        ("fp16 model.onnx --samples s.npz -o o.onnx --budget nan", "not a finite number"),
        ("fp16 model.onnx -o o.onnx", "--samples"),
        ("build model.onnx -o o.engine", "dynamic axis with no range"),
        ("build model.onnx -o o.engine --min-shapes x:1x8", "all three shapes"),
        ("check model.onnx s.engine --samples s.npz", "Cannot read"),
        ("bench model.onnx", "Give --shapes"),
    )
    def test_bad_input_exits_2_with_the_cause(self, words, cause):
        self.addCleanup(os.chdir, Path.cwd())
        os.chdir(self.folder)
        self.assertIn(cause, commands.refusal(*words.split()))

    def test_bench_times_an_onnx_file_and_never_falls_back_to_the_cpu(self):
        words = ("bench", self.model, "--shapes", "x:4x8", "--json")
        result = json.loads(commands.succeeding(*words, "--device", "cpu").out)
        self.assertEqual(result["where"], "the CPU, in ONNX Runtime")
        self.assertBetween(result["median_ms"], 1e-6, result["p99_ms"])
        with mock.patch.object(machine, "gpus", list):
            outcome = commands.enginesmith(*words, "--device", "cuda")
        self.assertEqual((outcome.status, json.loads(outcome.out)["passed"]), (1, False))
        self.assertIn("CUDA", outcome.err)

    def test_doctor_knows_what_is_installed(self):
        found = json.loads(commands.succeeding("doctor", "--json").out)
        self.assertEqual(found["libraries"]["numpy"], np.__version__)
        self.assertStartsWith(found["stages"]["engine build"], "yes")
