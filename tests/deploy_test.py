"""From an export's report to a running model, a server's repository and the next release."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from absl.testing import absltest, parameterized

import enginesmith
from enginesmith import Axis, InputError, StageError
from enginesmith.common.graph import testing
from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.machine import with_gpu
from enginesmith.tests import commands
from enginesmith.tests.graph_commands import graph
from enginesmith.tests.small_modules import recipe

X = testing.noise(0, 6, 8)
CUDA_GATE = "FP16 ONNX on the GPU against FP32 ONNX"


def made(function=lambda x, layer: layer(x), largest=6, **fields):
    axes = {"x": {0: Axis("batch", 1, 2, largest)}} if largest else {}
    return recipe(function, dynamic_axes=axes, exporter="torchscript", **fields)


def exported(folder, what=None, **options):
    options = {"output": folder / "m.onnx", **options}
    return enginesmith.export_recipe(what or made(), enginesmith.ExportOptions(**options))


class DeployCase(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.original = exported(Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))).path.parent
        cls.wanted = made().module(torch.tensor(X)).detach().numpy()

    def setUp(self):
        self.scratch = Path(self.create_tempdir())
        self.folder = shutil.copytree(self.original, self.scratch / "set")
        self.report = self.folder / "m.report.json"


class LoadTest(DeployCase):
    def test_with_no_gpu_a_report_gives_the_fp32_graph_and_says_why(self):
        model = enginesmith.load(str(self.report))
        self.assertEqual(str(model), "m.onnx on cpu, in ONNX Runtime")
        self.assertRegex("\n".join(model.notes), "m.engine .*needs a GPU.*\n.*m_fp16.onnx .*no GPU")
        self.assertEqual(
            (model.inputs["x"].shape, model.axes), (("batch", 8), {"batch": (1, 2, 6)})
        )
        for given in (X, torch.tensor(X), np.asfortranarray(X)):
            np.testing.assert_allclose(model(x=given)["output"], self.wanted, atol=1e-6)
        with ThreadPoolExecutor(4) as pool:
            rows = list(pool.map(lambda row: model({"x": row[None]})["output"][0], X))
        np.testing.assert_allclose(rows, self.wanted, atol=1e-6)

    @parameterized.parameters(
        ({}, "needs 'x'"),
        ({"x": X, "y": X}, "no input 'y'"),
        ({"x": X.astype(float)}, r"'x' is float64 \(6, 8\), and m.onnx takes float32 \(batch, 8\)"),
        ({"x": X[0]}, r"'x' is float32 \(8\)"),
        ({"x": np.tile(X, (2, 1))}, "'x' has batch 12, .* verified for 1 to 6"),
        ({"x": X.tolist()}, "'x' is a list"),
    )
    def test_bad_input_is_named_and_the_model_stays_usable(self, inputs, cause):
        model = enginesmith.load(self.folder / "m.onnx")
        with self.assertRaisesRegex(InputError, cause):
            model(**inputs)
        np.testing.assert_allclose(model(x=X)["output"], self.wanted, atol=1e-6)

    @parameterized.parameters("m.onnx", "m_fp16.onnx", "m.engine")
    def test_a_changed_file_is_refused(self, name):
        with (self.folder / name).open("ab") as file:
            file.write(b"\0")
        with self.assertRaisesRegex(StageError, f"{name} has changed"):
            enginesmith.load(self.report)

    def test_a_device_that_is_asked_for_is_used_or_it_is_an_error(self):
        for name, device, cause in (
            ("m.report.json", "cuda", "No file of .* runs on cuda"),
            ("m_fp16.onnx", "cuda", "no GPU is seen"),
            ("m.engine", "cpu", "an engine needs a GPU"),
            ("m.onnx", "tpu", "not 'tpu'"),
            ("gone.engine", None, "Cannot read .*gone.engine"),
        ):
            with self.assertRaisesRegex(enginesmith.EnginesmithError, cause):
                enginesmith.load(self.folder / name, device)

    def test_some_of_the_files_are_enough(self):
        for name in ("m.onnx", "m.engine"):
            (self.folder / name).unlink()
        self.assertEqual(enginesmith.load(self.report).path.name, "m_fp16.onnx")

    def test_a_missing_side_file_is_refused(self):
        report = exported(self.scratch, made(side_files={"_labels.txt": b"cat"}), until="onnx")
        (self.scratch / "m_labels.txt").unlink()
        with self.assertRaisesRegex(StageError, "m_labels.txt is missing"):
            enginesmith.load(report.path)

    def test_a_link_to_a_report_is_followed_and_a_folder_of_links_is_not(self):
        (link := self.scratch / "current.json").symlink_to("set/m.report.json")
        self.assertEqual(enginesmith.load(link).path, self.folder / "m.onnx")
        commands.succeeding("bundle", "triton", link, "-o", self.scratch / "r")
        commands.succeeding("verify", self.scratch / "r/m/1/m.report.json")
        for index, file in enumerate(list(self.folder.iterdir())):
            file.symlink_to(file.rename(self.scratch / f"blob{index}"))
        self.assertEqual(enginesmith.load(self.report).path, self.folder / "m.onnx")

    @parameterized.parameters(
        ("import enginesmith", "1 []"),
        ("sys.modules['onnxruntime'] = fake; import enginesmith", "1 ['off']"),
    )
    def test_importing_the_package_turns_telemetry_off(self, imports, said):
        code = f"""import os, sys, types
calls = []
fake = types.SimpleNamespace(disable_telemetry_events=lambda: calls.append("off"))
{imports}
print(os.environ["ORT_DISABLE_TELEMETRY"], calls)"""
        environment = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        found = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
        self.assertEqual(found.strip(), said)

    def test_a_closed_model_and_an_unknown_models_predict_say_so(self):
        with (
            enginesmith.load(self.report) as model,
            self.assertRaisesRegex(InputError, "tensors: x"),
        ):
            model.predict(X)
        with self.assertRaisesRegex(StageError, "has been closed"):
            model(x=X)

    def test_bench_takes_a_report_and_gives_the_shape(self):
        found = json.loads(commands.succeeding("bench", self.report, "--runs=2", "--json").out)
        self.assertEqual((found["file"], found["shapes"]), ("m.onnx", {"x": [2, 8]}))

    def test_bench_with_no_gpu_counts_the_graph_that_a_gpu_would_run(self):
        said = commands.succeeding("bench", self.report, "--runs=1").out
        self.assertRegex(said, r"m_fp16.onnx as an engine .*: \d kernels?, 0.\d kB written.*1 FP16")
        self.assertRegex(said, r"kernels +written +module\n +\d +0.\d kB  layer")

    def test_verify_lists_the_gates_that_never_ran(self):
        said = commands.succeeding("verify", self.report).out
        self.assertRegex(said, f"NOT RUN  the engine against ONNX.*\nNOT RUN  {CUDA_GATE}")
        report = exported(self.scratch, until="fp16").path
        self.assertEqual(commands.enginesmith("verify", report, "--all-gates").status, 1)
        commands.succeeding("verify", exported(self.scratch, until="onnx").path, "--all-gates")

    def test_doctor_tries_what_it_promises(self):
        with_gpu(self, sm=90)
        for error, answer in ((1, "yes"), (2, "no. ONNX Runtime gives a wrong result.")):
            with mock.patch.object(CudaSession, "error", error):
                stages = json.loads(commands.succeeding("doctor", "--json").out)["stages"]
            self.assertEqual(stages["ONNX on CUDA: its gate, load, run and bench"], answer)
        self.assertRegex(stages["engine gate, run and bench"], "^no.*full TensorRT")


class MockCudaTest(DeployCase):
    """Our side of ONNX Runtime's CUDA provider, on a mock H100."""

    def setUp(self):
        super().setUp()
        self.driver = with_gpu(self, sm=90)

    def test_a_report_gives_the_fp16_graph_with_tf32_on_and_the_fp32_one_has_it_off(self):
        model = enginesmith.load(self.report)
        self.assertEqual((model.path.name, model.device), ("m_fp16.onnx", "cuda"))
        for rows in (6, 1):
            np.testing.assert_allclose(model(x=X[:rows])["output"], self.wanted[:rows], atol=3e-3)
        enginesmith.load(self.folder / "m.onnx", "cuda")
        self.assertEqual([made["use_tf32"] for made in CudaSession.made], ["1", "0"])
        self.assertEqual(enginesmith.load(self.report, "cpu").path.name, "m.onnx")

    def test_fixed_shapes_get_a_cuda_graph_whose_results_are_the_callers(self):
        model = enginesmith.load(
            testing.saved(self.scratch, graph("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
        )
        results = [model(x=row)["y"] for row in X[:, :2]]
        np.testing.assert_array_equal(results, -X[:, :2])
        self.assertEqual([made["enable_cuda_graph"] for made in CudaSession.made], ["1"])
        said = commands.succeeding("bench", model.path, "--runs=2").out
        self.assertRegex(said, "(?s)inputs: x 2.*without copies.*as a CUDA graph.*GPU memory")

    def test_every_callers_work_is_done_on_one_thread(self):
        model, _ = enginesmith.load(self.report), CudaSession.threads.clear()
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda row: model(x=row[None]), np.tile(X, (8, 1))))
        self.assertLen(CudaSession.threads, 1)

    def test_an_export_shows_the_measured_error_beside_the_predicted_and_names_cpu_nodes(self):
        with mock.patch.object(CudaSession, "on_cpu", ["Shape", "GridSample"]):
            gate = exported(self.scratch).gates[-1]
        self.assertEqual((gate.compares, gate.status), (CUDA_GATE, "passed"))
        self.assertBetween(gate.figures[0].predicted, 1e-5, 2e-3)
        self.assertIn("run on the CPU: 1 GridSample.", gate.evidence.remarks[-1])

    def test_a_graph_that_is_off_only_on_the_gpu_fails_export_and_check(self):
        words = "check", self.folder / "m.onnx", self.folder / "m_fp16.onnx", "--random-samples"
        self.assertIn("emulation:", commands.succeeding(*words, "--device=cuda").out)
        with mock.patch.object(CudaSession, "error", 1.02):
            self.assertEqual(commands.enginesmith(*words, "--device=cuda").status, 1)
            with self.assertRaisesRegex(enginesmith.GateError, "The cuda gate failed"):
                exported(self.scratch, until="fp16")
        self.assertEmpty(list(self.scratch.glob("*.onnx")))

    def test_a_provider_that_falls_back_is_a_note_unless_a_gpu_is_required(self):
        self.enter_context(mock.patch.object(CudaSession, "get_providers", lambda _: []))
        self.assertRegex(
            exported(self.scratch, until="fp16").notes[0], r"not run on the GPU.*\[gpu\]"
        )
        with self.assertRaisesRegex(enginesmith.GateError, "cannot use it here"):
            exported(self.scratch, until="fp16", engine=enginesmith.EngineOptions(require_gpu=True))


class BundleTest(DeployCase):
    """//tests:triton_test gives these to the real server."""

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
