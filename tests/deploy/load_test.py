"""From an export's report to a running model: with no GPU, and with a mock one."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import torch
from absl.testing import parameterized

import enginesmith
from enginesmith import InputError, StageError
from enginesmith.common.graph import testing
from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.machine import with_gpu
from enginesmith.tests.support import commands
from enginesmith.tests.support.deployed import CUDA_GATE, DeployCase, X, exported, made
from enginesmith.tests.support.graph_commands import graph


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

    def test_a_set_is_built_and_checked_with_no_gpu_unless_one_is_required(self):
        for word in ("build", "check"):
            commands.succeeding(word, self.report)
            outcome = commands.enginesmith(word, self.report, "--require-gpu")
            self.assertRegex(f"{outcome.status} {outcome.err}", "(?s)^1 .*needs a GPU")
        self.assertEqual(commands.enginesmith("doctor", "--gpu").status, 1)

    def test_verify_lists_the_gates_that_never_ran(self):
        said = commands.succeeding("verify", self.report).out
        self.assertRegex(said, f"NOT RUN  the engine against ONNX.*\nNOT RUN  {CUDA_GATE}")
        report = exported(self.scratch, until="fp16").path
        self.assertEqual(commands.enginesmith("verify", report, "--all-gates").status, 1)
        commands.succeeding("verify", exported(self.scratch, until="onnx").path, "--all-gates")


class MockCudaTest(DeployCase):
    """Our side of ONNX Runtime's CUDA provider, on a mock H100."""

    def setUp(self):
        super().setUp()
        self.driver = with_gpu(self, sm=90)

    def test_a_report_gives_the_fp16_graph(self):
        model = enginesmith.load(self.report)
        self.assertEqual((model.path.name, model.device), ("m_fp16.onnx", "cuda"))
        for rows in (6, 1):
            np.testing.assert_allclose(model(x=X[:rows])["output"], self.wanted[:rows], atol=3e-3)
        self.assertEqual(enginesmith.load(self.report, "cpu").path.name, "m.onnx")

    @parameterized.parameters(
        ("float16", "Conv", "1"), ("float16", "MatMul", "0"), ("float", "Conv", "0")
    )
    def test_tf32_is_on_only_for_narrow_convolutions(self, kind, operator, is_on):
        text = f"g ({kind}[N,1,1] x) => ({kind}[N,A,1] y) {{ y = {operator}(x, x) }}"
        enginesmith.load(testing.saved(self.scratch, graph(text)), "cuda")
        self.assertEqual([made["use_tf32"] for made in CudaSession.made], [is_on])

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

    def test_doctor_tries_what_it_promises(self):
        for error, answer in ((1, "yes"), (2, "no. ONNX Runtime gives a wrong result.")):
            with mock.patch.object(CudaSession, "error", error):
                stages = json.loads(commands.succeeding("doctor", "--json").out)["stages"]
            self.assertEqual(stages["ONNX on CUDA: its gate, load, run and bench"], answer)
        self.assertRegex(stages["engine gate, run and bench"], "^no.*full TensorRT")
