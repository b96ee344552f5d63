"""From an export's report to a running model, a server's repository and the next release."""

import json
import shutil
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
from enginesmith.runtime import mock_gpu
from enginesmith.tests import commands
from enginesmith.tests.graph_commands import graph
from enginesmith.tests.small_modules import recipe

X = testing.noise(0, 6, 8)
CUDA_GATE = "FP16 ONNX on the GPU against FP32 ONNX"


def made(function=lambda x, layer: layer(x), largest=6, **fields):
    axes = {"x": {0: Axis("batch", 1, 2, largest)}} if largest else {}
    return recipe(function, dynamic_axes=axes, exporter="torchscript", **fields)


def exported(folder, what=None, **options):
    return enginesmith.export_recipe(
        what or made(), enginesmith.ExportOptions(folder / "m.onnx", **options)
    )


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
        stored = json.loads(self.report.read_text())["tables"]["estimated_time_on_an_h100"][0]
        self.assertRegex(
            said, f"m_fp16.onnx can only be counted.\n.* {stored['launches']} launches"
        )

    def test_verify_lists_the_gates_that_never_ran(self):
        said = commands.succeeding("verify", self.report).out
        self.assertRegex(said, f"NOT RUN  the engine against ONNX.*\nNOT RUN  {CUDA_GATE}")

    def test_doctor_tries_what_it_promises(self):
        mock_gpu.install(self, sm=90)
        for error, answer in ((1, "yes"), (2, "no. ONNX Runtime gives a wrong result.")):
            with mock.patch.object(mock_gpu.CudaSession, "error", error):
                stages = json.loads(commands.succeeding("doctor", "--json").out)["stages"]
            self.assertEqual(stages["ONNX on CUDA: its gate, load, run and bench"], answer)
        self.assertRegex(stages["engine gate, run and bench"], "^no.*full TensorRT")


class MockCudaTest(DeployCase):
    """Our side of ONNX Runtime's CUDA provider, on a mock H100."""

    def setUp(self):
        super().setUp()
        self.driver = mock_gpu.install(self, sm=90)

    def test_a_report_gives_the_fp16_graph_with_tf32_on_and_the_fp32_one_has_it_off(self):
        model = enginesmith.load(self.report)
        self.assertEqual((model.path.name, model.device), ("m_fp16.onnx", "cuda"))
        for rows in (6, 1):
            np.testing.assert_allclose(model(x=X[:rows])["output"], self.wanted[:rows], atol=3e-3)
        enginesmith.load(self.folder / "m.onnx", "cuda")
        self.assertEqual([made["use_tf32"] for made in mock_gpu.CudaSession.made], ["1", "0"])
        self.assertEqual(enginesmith.load(self.report, "cpu").path.name, "m.onnx")

    def test_fixed_shapes_get_a_cuda_graph_whose_results_are_the_callers(self):
        model = enginesmith.load(
            testing.saved(self.scratch, graph("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
        )
        results = [model(x=row)["y"] for row in X[:, :2]]
        np.testing.assert_array_equal(results, -X[:, :2])
        self.assertEqual([made["enable_cuda_graph"] for made in mock_gpu.CudaSession.made], ["1"])
        said = commands.succeeding("bench", model.path, "--runs=2").out
        self.assertRegex(said, "(?s)inputs: x 2.*without copies.*as a CUDA graph.*GPU memory")

    def test_an_export_shows_the_measured_error_beside_the_predicted_and_names_cpu_nodes(self):
        with mock.patch.object(mock_gpu.CudaSession, "on_cpu", ["Shape", "GridSample"]):
            gate = exported(self.scratch).gates[-1]
        self.assertEqual((gate.compares, gate.status), (CUDA_GATE, "passed"))
        self.assertBetween(gate.figures[0].predicted, 1e-5, 2e-3)
        self.assertIn("run on the CPU: 1 GridSample.", gate.evidence.remarks[-1])

    def test_a_graph_that_is_off_only_on_the_gpu_fails_export_and_check(self):
        words = "check", self.folder / "m.onnx", self.folder / "m_fp16.onnx", "--random-samples"
        self.assertIn("emulation:", commands.succeeding(*words, "--device=cuda").out)
        with mock.patch.object(mock_gpu.CudaSession, "error", 1.02):
            self.assertEqual(commands.enginesmith(*words, "--device=cuda").status, 1)
            with self.assertRaisesRegex(enginesmith.GateError, "The cuda gate failed"):
                exported(self.scratch, until="fp16")
        self.assertEmpty(list(self.scratch.glob("*.onnx")))

    def test_a_provider_that_falls_back_is_a_note_unless_a_gpu_is_required(self):
        self.enter_context(mock.patch.object(mock_gpu.CudaSession, "get_providers", lambda _: []))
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
                'input { name: "x" data_type: TYPE_FP32 dims: [8] }',
                'output { name: "output" data_type: TYPE_FP32 dims: [8] }',
                "dynamic_batching { }",
            ],
        )
        self.assertIn("--backend python serves it", self.said)
        commands.succeeding("verify", self.scratch / "r/m/1/m.report.json")
        self.assertRegex(self.config("--device=cpu"), '(?s)"m.onnx".*KIND_CPU')

    def test_rows_that_depend_on_each_other_are_not_batched(self):
        report = exported(self.scratch, made(lambda x, layer: layer(x).softmax(0)), until="onnx")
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
    )
    def test_each_kind_of_regression_fails_the_job(self, place, value, said):
        part = content = json.loads(self.report.read_text())
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = value
        (new := self.scratch / "new.json").write_text(json.dumps(content), encoding="utf-8-sig")
        self.assertRegex(self.worse(new), said)
