"""What earlier releases promised: their names, their flags, and the files that they stored."""

import json
import lzma
import runpy
import shutil
from pathlib import Path

import onnx
from absl.testing import parameterized
from PIL import Image

import enginesmith
from enginesmith.models.stereo.checkpoint.load import load_checkpoint
from enginesmith.models.stereo.checkpoint.stored import save_checkpoint
from enginesmith.runtime.mocks.machine import with_gpu, with_tensorrt
from enginesmith.tests.support import commands, public_surface

RELEASED = Path(__file__).parents[1] / "data" / "released"
REPORTS = sorted(
    str(path.relative_to(RELEASED))
    for ending in ("report", "failed")
    for path in RELEASED.rglob(f"*.{ending}.json")
)
_BUDGET = "budget KEYWORD_ONLY = 0.01"


def stored(path):
    return json.loads((RELEASED / path).read_text())


def only_what(old, new):
    """`new` without the keys that were added since `old`."""
    if isinstance(old, dict):
        return {key: only_what(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [only_what(*pair) for pair in zip(old, new, strict=True)]
    return new


class ReleasedTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(shutil.copytree(RELEASED, Path(self.create_tempdir(), "released")))
        for packed in self.folder.rglob("*.xz"):
            packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))

    def test_a_users_program_gives_what_it_gave(self):
        found = runpy.run_path(self.folder / "program.py")["main"](self.folder / "out")
        before = stored("program.json")
        before["files"] = sorted([*before["files"], "m.samples.zip", "m.vectors.zip"])
        self.assertEqual(json.loads(json.dumps(found)), before)

    def test_a_program_of_61d0cf0s_manual_gives_what_it_gave(self):
        program = runpy.run_path(self.folder / "61d0cf0/program.py")
        found = {name: program[name](self.folder / "out") for name in ("quantised", "pair")}
        self.assertEqual(json.loads(json.dumps(found)), stored("61d0cf0/program.json"))

    def test_an_imx500_package_is_verified_and_its_graph_runs(self):
        report = self.folder / "61d0cf0/imx/tiny_imx.report.json"
        self.assertRegex(commands.succeeding("verify", report).out, r"VERIFIED \S+packerOut.zip")
        found = enginesmith.load(report).predict(Image.radial_gradient("L"))["results"]
        self.assertEqual(
            [f"{e['label']} {e['score']:.2f}" for e in found], ["2 0.39", "1 0.33", "0 0.28"]
        )

    def test_every_parameter_keeps_its_place_and_new_ones_are_optional(self):
        now = public_surface.parameters()
        for name, before in stored("parameters.json").items():
            for was, parameter in zip(before, now[name], strict=False):
                # A parameter may gain a default. That of `budget` stands for the same 0.01.
                self.assertIn(was, (parameter, parameter.partition(" = ")[0], _BUDGET))
            self.assertGreaterEqual(len(now[name]), len(before))
            self.assertEmpty([added for added in now[name][len(before) :] if " = " not in added])

    def test_every_flag_keeps_its_spellings_its_choices_and_its_default(self):
        before = (RELEASED / "flags.txt").read_text().splitlines()
        self.assertContainsSubset(before, list(public_surface.flags()))

    @parameterized.parameters(REPORTS)
    def test_a_report_opens_whole(self, name):
        before = stored(name)
        after = json.loads(enginesmith.Report.from_stored(before, self.folder / name).as_json())
        del before["libraries"], before["version"]  # Those of whoever writes it
        self.assertEqual(only_what(before, after), before)
        outcome = commands.enginesmith("verify", self.folder / name)
        self.assertEqual(outcome.status, int("failed" in name), outcome.err)

    @parameterized.parameters("half.plan.json", "half.report.json")
    def test_a_plan_gives_the_graph_that_it_gave(self, name):
        here, again = self.folder / "plan", self.folder / "again.onnx"
        flags = ("--samples", here / "sample.npz", "--plan", here / name, "-o", again)
        commands.succeeding("fp16", here / "model.onnx", *flags)
        self.assertEqual(onnx.load(again).graph, onnx.load(here / "half.onnx").graph)

    def test_its_files_can_be_reused(self):
        here = self.folder / "export"
        files = {"onnx": "m.onnx", "fp16": "m_fp16.onnx", "engine": "m.engine"}
        flags = [f"--reuse-{stage}={here / name}" for stage, name in files.items()]
        recipe = f"{self.folder}/program.py:recipe"
        commands.succeeding("export", "torch", recipe, *flags, "-o", self.folder / "m.onnx")

    def test_a_stereo_checkpoint_opens_whole(self):
        """Each of its tensors is filled with its own number."""
        checkpoint, _ = load_checkpoint(str(self.folder / "stereo/net.safetensors"))
        for number, tensor in enumerate(checkpoint.network.state_dict().values()):
            self.assertEqual(tensor.unique().tolist(), [number])
        save_checkpoint(checkpoint, self.folder / "again.safetensors")
        before, after = stored("stereo/net.json"), stored(self.folder / "again.json")
        self.assertEqual(only_what(before, after), before)

    @parameterized.parameters(
        ("hf", "hf/m.onnx", "hf/m.report.json", "cat 0.407, rocket 0.325, cup 0.268"),
        ("imx", "imx", "imx/resnet_imx.report.json", "cat 0.41, rocket 0.32, cup 0.27"),
    )
    def test_a_described_model_gives_the_answer_that_it_gave(self, name, artifact, report, answer):
        Image.radial_gradient("L").save(photo := self.folder / "photo.png")
        outcome = commands.succeeding("run", name, self.folder / artifact, photo, "-o", self.folder)
        self.assertIn(answer, outcome.out)
        self.assertIn(
            "'label': 'cat'", str(enginesmith.load(self.folder / report).predict(photo))[:40]
        )

    def test_its_report_loads_and_is_bundled_and_compared(self):
        report = self.folder / "export/m.report.json"
        self.assertEqual(enginesmith.load(report).path.name, "m.onnx")
        commands.succeeding("bundle", "triton", report, "-o", self.folder / "served")
        self.assertIn("Nothing changed", commands.succeeding("compare", report, report).out)

    @parameterized.parameters("pair", "int8")
    def test_a_set_with_no_vectors_loads_and_gets_an_engine_that_is_gated(self, name):
        report = self.folder / name / "m.report.json"
        self.assertEqual(enginesmith.load(report).device, "cpu")
        library = with_tensorrt(self, with_gpu(self))
        library.compute = lambda graph, x: {n: 1.5 * y for n, y in graph(x).items()}
        self.assertEqual(commands.enginesmith("build", report).status, 1)
        self.assertEqual(stored(report), stored(f"{name}/m.report.json"))
        library.compute = lambda graph, x: graph(x)
        commands.succeeding("build", report)
        self.assertEqual(enginesmith.load(report).path.suffix, ".engine")
        before, after = stored(f"{name}/m.report.json"), stored(report)
        for kept in ("libraries", "contract", "precision", "samples", "files"):
            self.assertEqual(only_what(before[kept], after[kept]), before[kept])
