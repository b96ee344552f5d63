"""Whatever stops a run, the output folder holds one whole set that `verify` accepts."""

import signal
import subprocess
import sys
from pathlib import Path

from absl.testing import parameterized

from enginesmith.common.delivery import staging
from enginesmith.tests.support import commands

# Exports a new model once for each line that it reads: a signal, and where it is to arrive.
# With "twice" for the signal, two run at once. Forking saves importing PyTorch each time.
VICTIMS = """
import gc, os, resource, signal, subprocess, sys, torch, torch.onnx.utils, torch._dynamo
import enginesmith.common.export.user_file, enginesmith.models.pipeline.pipeline
from enginesmith.common.delivery import delivery
from enginesmith.models.pipeline import graph_run, precision_stage
from enginesmith.tools.cli.main import main, parser_for
parser_for(["export", "torch"])
gc.freeze()  # Or each child would copy and search all of that.
signal.signal(signal.SIGINT, signal.default_int_handler)

def after(owner, name, number):
    real = getattr(owner, name)
    def stopped(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if name != "__init__" or any("mover" in str(word) for word in arguments[1]):
            os.killpg(0, number)
        return result
    setattr(owner, name, stopped)

def started(fault, place, *words):
    if child := os.fork():
        return child
    os.setpgid(0, 0)
    if fault == "full":
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(place),) * 2)
    elif fault.startswith("SIG"):
        owner, name = place.split(":")
        after(eval(owner), name, signal.Signals[fault])
    sys.stdout = sys.stderr
    os._exit(main(list(words)))

for line in sys.stdin:
    for child in [started(*line.split()) for _ in range(2 if line.startswith("twice") else 1)]:
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
RECIPE = """
import torch, enginesmith
def make():
    torch.seed()
    module = torch.nn.Linear(64, 64)
    return enginesmith.recipe_for(module, [torch.randn(2, 64)], exporter="torchscript")
"""
STAGES = [f"graph_run.{stage}Stage:make" for stage in ("Onnx", "Engine")]
STAGES += ["precision_stage.PrecisionStage:make", "delivery:render"]
NAMES = [
    "m.engine",
    "m.onnx",
    "m.plan.json",
    "m.report.html",
    "m.report.json",
    "m.samples.zip",
    "m.vectors.zip",
    "m_fp16.onnx",
]


class FaultsTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        server = subprocess.Popen([sys.executable, "-c", VICTIMS], text=True, **pipes)
        cls.server = cls.enterClassContext(server)

    def setUp(self):
        self.folder = Path(self.create_tempdir(self._testMethodName[:20]))
        self.out = self.folder / "out"
        (self.folder / "recipe.py").write_text(RECIPE)

    def start(self, fault, place):
        words = f"export torch {self.folder}/recipe.py:make -o {self.out}/m.onnx"
        print(fault, place, words, file=self.server.stdin, flush=True)
        return lambda: int(self.server.stdout.readline())

    def whole_set(self):
        with staging.locked(self.out):  # Which waits for a move that a killed run began
            self.assertEqual(sorted(path.name for path in self.out.glob("[!.]*")), NAMES)
        commands.succeeding("verify", self.out / "m.report.json")
        return (self.out / "m.report.json").read_text()

    def test_a_kill_or_ctrl_c_after_any_stage_leaves_the_previous_set(self):
        self.assertEqual(self.start("none", "-")(), 0)
        before = self.whole_set()
        for fault, status in (("SIGKILL", -signal.SIGKILL), ("SIGINT", 130)):
            for place in STAGES:
                with self.subTest(fault=fault, place=place):
                    self.assertEqual(self.start(fault, place)(), status)
                    self.assertEqual(self.whole_set(), before)
        self.assertEmpty(list(self.out.glob(".*")))

    def test_a_kill_or_ctrl_c_during_the_renaming_leaves_the_new_set(self):
        seen = set()
        for fault in ("SIGKILL", "SIGKILL", "SIGINT"):
            self.assertNotEqual(self.start(fault, "subprocess.Popen:__init__")(), 0)
            seen.add(self.whole_set())
        self.assertLen(seen, 3)

    def test_a_disk_that_fills_up_leaves_the_previous_set(self):
        """A limit on the size of files stands for it: below the graph, and below the engine."""
        self.assertEqual(self.start("none", "-")(), 0)
        before = self.whole_set()
        for size in (1000, (self.out / "m.engine").stat().st_size - 10_000):
            self.assertEqual(self.start("full", size)(), 1)
            self.assertEqual(self.whole_set(), before)
        self.assertEmpty(list(self.out.glob(".*")))

    def test_two_runs_on_one_output_leave_the_set_of_one(self):
        wait = self.start("twice", "-")
        self.assertEqual([wait(), wait()], [0, 0])
        self.whole_set()
