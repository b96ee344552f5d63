"""Our side of ONNX Runtime's CUDA provider, on a mock H100."""

import json
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
from absl.testing import parameterized

import enginesmith
from enginesmith.common.graph import testing
from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.machine import with_gpu
from enginesmith.tests.support import commands
from enginesmith.tests.support.deployed import CUDA_GATE, DeployCase, X, exported
from enginesmith.tests.support.graph_commands import graph


class MockCudaTest(DeployCase):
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
