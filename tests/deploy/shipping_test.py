"""What a release does with a set: `bundle`, `compare` and `eval`.

`triton_test` gives the bundles to the real server.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import torch
from absl.testing import parameterized
from PIL import Image

import enginesmith
from enginesmith.common.base.digests import FileRecord
from enginesmith.tests.support import commands
from enginesmith.tests.support.deployed import DeployCase, exported, made

COLOURS = ("red", "green", "blue")


class BundleTest(DeployCase):
    def config(self, *flags, report=None):
        self.said = commands.succeeding(
            "bundle", "triton", report or self.report, "-o", self.scratch / "r", *flags
        ).out
        return (self.scratch / "r/m/config.pbtxt").read_text()

    def test_a_graph_goes_to_onnx_runtime_with_its_batch_and_its_report(self):
        self.assertEqual(
            self.config().splitlines(),
            [
                *('name: "m"', 'backend: "onnxruntime"', 'default_model_filename: "m_fp16.onnx"'),
                "max_batch_size: 6",
                "version_policy { all { } }",
                'input { name: "x" data_type: TYPE_FP32 dims: [8] }',
                'output { name: "output" data_type: TYPE_FP32 dims: [8] }',
                "dynamic_batching { }",
                "optimization { execution_accelerators { gpu_execution_accelerator { "
                'name: "cuda" parameters { key: "use_tf32" value: "0" } } } }',
            ],
        )
        self.assertIn("--backend python serves it", self.said)
        commands.succeeding("verify", self.scratch / "r/m/1/m.report.json")
        self.assertRegex(self.config("--device=cpu"), '(?s)"m.onnx".*KIND_CPU')

    def test_an_fp32_graph_is_served_without_tf32(self):
        config = self.config(report=exported(self.scratch, until="onnx").path)
        self.assertIn('name: "cuda" parameters { key: "use_tf32" value: "0" }', config)

    def bundle(self, report, *flags):
        return commands.enginesmith("bundle", "triton", report, "-o", self.scratch / "r", *flags)

    def content(self):
        found = (path for path in (self.scratch / "r").rglob("*"))
        return {str(p.relative_to(self.scratch)): p.is_file() and p.read_bytes() for p in found}

    @parameterized.parameters(
        ("1/model.py", "python"), ("config.pbtxt", "auto"), ("1/m.onnx", "auto")
    )
    def test_a_users_file_is_never_replaced(self, name, backend):
        (own := self.scratch / "r/m" / name).parent.mkdir(parents=True)
        own.write_text("mine")
        before, outcome = self.content(), self.bundle(self.report, "--backend", backend)
        self.assertEqual((outcome.status, self.content()), (2, before))
        self.assertIn(f"{name} was not written by this command", outcome.err)

    def test_only_its_own_unchanged_files_are_removed_and_a_tuned_config_stays(self):
        self.config()
        (version := self.scratch / "r/m/1").joinpath("model.py").write_text("mine")
        (version / "m.plan.json").write_text("changed")
        (tuned := version.with_name("config.pbtxt")).write_text(tuned.read_text() + "# tuned\n")
        self.assertEqual(self.bundle(exported(self.scratch, until="fp16").path).status, 2)
        (version / "m.plan.json").unlink()
        self.assertEndsWith(self.config(report=self.scratch / "m.report.json"), "# tuned\n")
        self.assertEqual(
            {"model.py", "m.engine"} & {p.name for p in version.iterdir()}, {"model.py"}
        )
        self.assertEqual(self.bundle(self.report, "--device=cpu").status, 2)

    def test_stems_stay_distinct(self):
        for stem, status in (("m.v1", 0), ("m.v2", 0), ("a b", 0), ("a_b", 2)):
            report = shutil.copy(self.report, self.folder / f"{stem}.report.json")
            self.assertEqual(self.bundle(report).status, status)
        self.assertCountEqual([p.name for p in self.scratch.glob("r/*")], ["m.v1", "m.v2", "a_b"])

    def test_a_second_version_leaves_the_first_as_it_was(self):
        config, before = self.config(), self.content()
        second = exported(self.scratch, made(seed=1), output=self.scratch / "n.onnx", until="fp16")
        self.assertEqual(self.config("--name=m", "--model-version=2", report=second.path), config)
        served = (self.scratch / "r/m/2/m_fp16.onnx").read_bytes()
        self.assertEqual(served, (self.scratch / "n_fp16.onnx").read_bytes())
        del before["r/m/enginesmith.bundle.json"]
        self.assertContainsSubset(before.items(), self.content().items())
        other = exported(self.scratch, made(outputs=["y"]), until="fp16").path
        self.assertIn("needs another config.pbtxt", self.bundle(other, "--model-version=3").err)

    @parameterized.parameters(True, False)
    def test_a_kill_at_any_step_leaves_the_old_repository_or_the_new(self, is_first):
        """The repository is looked at before every call that touches a file."""
        is_first or self.config("--device=cpu")
        states, audited = [self.content()], [True]

        def look(event, _arguments):
            if audited and event.startswith(("open", "os.", "shutil.", "subprocess.")):
                audited.clear()
                states.append(self.content())
                audited.append(True)

        sys.addaudithook(look)
        try:
            self.config("--backend=python")
        finally:
            audited.clear()
        self.assertGreater(len(states), 20)
        self.assertEmpty([s.keys() for s in states if s not in (states[0], self.content())])

    @parameterized.parameters(
        (lambda x, layer: layer(x).softmax(0),),
        (lambda x, layer: layer(x / x.abs().max().clamp(min=1)),),
        (lambda x, layer: layer(torch.where(x.max() > 200, x / 255, x)),),
        (lambda x, layer: layer(x.cumsum(0)),),
        (lambda x, layer: layer(x) / x.shape[0],),
    )
    def test_rows_that_depend_on_each_other_are_not_batched(self, function):
        report = exported(self.scratch, made(function), until="onnx")
        self.assertRegex(self.config(report=report.path), r"(?s)max_batch_size: 0.*dims: \[-1, 8\]")
        self.assertIn("independent of the other rows", self.said)

    def test_a_name_stays_text_and_a_scalar_gets_an_axis(self):
        report = exported(
            self.scratch, made(lambda x, layer: layer(x).sum(), 0, outputs=['é "}\n']), until="onnx"
        )
        self.assertIn(
            r'name: "\303\251 \"}\n" data_type: TYPE_FP32 dims: [1] }',
            self.config(report=report.path),
        )

    @parameterized.parameters(
        ("--backend=tensorrt", "cannot load an engine of TensorRT-RTX. Use"),
        ("--name=../m", "A model's name"),
    )
    def test_what_cannot_be_served_is_refused(self, flag, cause):
        self.assertIn(
            cause, commands.refusal("bundle", "triton", self.report, "-o", self.scratch / "r", flag)
        )

    def test_a_changed_file_is_not_bundled(self):
        (self.folder / "m_fp16.onnx").write_bytes(b"other")
        outcome = commands.enginesmith("bundle", "triton", self.report, "-o", self.scratch / "r")
        self.assertEqual((outcome.status, (self.scratch / "r").exists()), (1, False))


class CompareTest(DeployCase):
    def worse(self, new, *flags):
        outcome = commands.enginesmith(
            "compare", self.report, new, "--fail-on-regression", "--json", *flags
        )
        found = [
            change["text"]
            for change in json.loads(outcome.out)["changes"]
            if change["is_regression"]
        ]
        self.assertEqual(outcome.status, bool(found))
        commands.succeeding("compare", self.report, new)
        return "\n".join(found)

    def test_the_same_and_a_wider_range_are_no_regression(self):
        self.assertIn(
            "Nothing changed", commands.succeeding("compare", self.report, self.report).out
        )
        self.assertEqual(
            self.worse(exported(self.scratch, made(largest=7)).path, "--tolerance=1"), ""
        )

    def test_other_weights_are_a_change_even_with_the_same_errors(self):
        old, new = (
            exported(Path(self.create_tempdir()), made(lambda x, _, k=k: x * k), until="onnx").path
            for k in (2, 4)
        )
        self.assertIn(
            "other weights or nodes in m.onnx", commands.succeeding("compare", old, new).out
        )

    def test_a_narrower_contract_and_a_gate_that_is_gone(self):
        said = self.worse(exported(self.scratch, made(largest=4, outputs=["y"]), until="onnx").path)
        self.assertRegex(
            said, r"output output: .* -> none\naxis batch: 1:2:6 -> 1:2:4\nfp16: passed -> not run"
        )

    @parameterized.parameters(
        (("gates", 1, "figures", 0, "value"), 0.004, "fp16: fp16_error .* -> 0.004"),
        (("gates", 1, "figures", 0, "limit"), 0.02, "limit 0.01 -> 0.02"),
        (("gates", 1, "status"), "failed", "passed -> failed"),
        (("precision", "fp16_share"), 0.5, "100.0% .* -> 50.0%"),
        (("engine", "weight_bytes"), 10**7, "engine weights .* -> 10.0 MB"),
        (("engine", "kernels", "kernels"), 40, r"\d kernels?, .* -> 40 kernels"),
    )
    def test_each_kind_of_regression_fails_the_job(self, place, value, said):
        part = content = json.loads(self.report.read_text())
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = value
        (new := self.scratch / "new.json").write_text(json.dumps(content), encoding="utf-8-sig")
        self.assertRegex(self.worse(new), said)


class EvalTest(DeployCase):
    def setUp(self):
        super().setUp()
        self.data = self.scratch / "data"
        for colour in COLOURS:
            (self.data / colour).mkdir(parents=True)
            Image.new("RGB", (8, 8), colour).save(self.data / colour / "0.png")
        mix = torch.nn.Conv2d(3, 3, 1, bias=False)
        mix.weight.data = torch.eye(3)[..., None, None]
        strongest = torch.nn.Sequential(mix, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
        recipe = enginesmith.recipe_for(
            strongest,
            [self.data],
            preprocessing=enginesmith.Preprocessing("stretch", 8, 8),
            task=enginesmith.Classification(COLOURS),
            exporter="torchscript",
        )
        self.report = exported(self.scratch, recipe, until="fp16", command="the command").path
        self.page = self.report.with_suffix(".html")

    def test_the_page_gets_the_accuracy_and_keeps_what_only_it_holds(self):
        before = self.page.read_text()
        commands.succeeding("eval", self.report, "--data", self.data)
        table = re.search(r"(?s)<h2>Accuracy</h2>.*?</table>\n", after := self.page.read_text())
        self.assertRegex(table[0], "m_fp16.onnx.*top1</td><td>1.0<")
        self.assertRegex(before, "(?s)<img .*Tensor ranges.*the command")
        self.assertEqual(after.replace(table[0], ""), before)

    def test_a_page_whose_pictures_would_be_lost_stays_as_it_is(self):
        self.page.write_text(earlier := self.page.read_text().replace("<!-- details -->", ""))
        commands.succeeding("eval", self.report, "--data", self.data)
        self.assertEqual(self.page.read_text(), earlier)

    def test_no_other_file_stands_in_for_an_fp32_graph_that_does_not_open(self):
        (graph := self.scratch / "m.onnx").write_bytes(b"no graph")
        stored = json.loads(self.report.read_text())
        stored["files"]["m.onnx"] = vars(FileRecord.of(graph, "fp32"))
        self.report.write_text(before := json.dumps(stored))
        said = commands.refusal("eval", self.report, "--data", self.data)
        self.assertIn("m.onnx is not an ONNX file", said)
        self.assertEqual(self.report.read_text(), before)
