"""What no mock can show: a real GPU, with ONNX Runtime's CUDA provider and PyTorch's tensors."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from absl.testing import absltest, parameterized

import enginesmith
from enginesmith.common.graph import testing
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.one_session import OneSession, on_cpu
from enginesmith.runtime.gpu.cuda_provider import emulating
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import GraphCase, graph
from enginesmith.trt import machine

SIDE = 1024  # Large enough for a kernel to be still at work when its launch returns
X = testing.noise(0, SIDE, SIDE)


@absltest.skipUnless(machine.gpus(), "no GPU is seen")
class GpuTest(GraphCase):
    def loaded(self, text="g (float[R,1024] x) => (float[R,1024] y) { y = Neg(x) }", rows=SIDE):
        model = graph(text.replace("[R,", f"[{rows},"))
        return enginesmith.load(testing.saved(self.create_tempdir(), model), "cuda")

    def test_every_path_that_doctor_tries_holds(self):
        commands.succeeding("doctor", "--gpu")

    @parameterized.parameters(SIDE, "N")
    def test_an_input_is_awaited_and_a_result_outlives_later_calls(self, rows):
        model, x = self.loaded(rows=rows), torch.tensor(X).cuda()
        for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
            with torch.cuda.stream(stream):
                kept, sums = [], []
                for step in range(8):
                    torch.cuda._sleep(10**7)
                    kept.append(torch.from_dlpack(model(x=x + step)["y"]))
                    dropped = torch.from_dlpack(model(x=x - step)["y"])
                    torch.cuda._sleep(10**7)
                    sums.append(dropped * 1)
                    del dropped
                for step, (first, second) in enumerate(zip(kept, sums, strict=True)):
                    np.testing.assert_array_equal(first.cpu(), -(X + step))
                    np.testing.assert_array_equal(second.cpu(), -(X - step))

    @parameterized.parameters(SIDE, "N")
    def test_a_result_outlives_its_model_and_feeds_another(self, rows):
        with self.loaded(rows=rows) as model:
            result = model(x=torch.tensor(X).cuda())["y"]
        gc.collect()
        np.testing.assert_array_equal(torch.from_dlpack(self.loaded()(x=result)["y"]).cpu(), X)

    @parameterized.parameters(
        ("float16", torch.float16),
        ("bfloat16", torch.bfloat16),
        ("int64", torch.int64),
        ("uint8", torch.uint8),
        ("bool", torch.bool),
    )
    def test_each_type_goes_through_at_each_size(self, name, dtype):
        model = self.loaded(f"g ({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}")
        for size in (3, 0, 5):
            x = torch.arange(size).to("cuda", dtype)
            self.assertTrue(torch.equal(torch.from_dlpack(model(x=x)["y"]), x))

    def test_a_scalar_a_constant_and_an_input_can_be_outputs(self):
        model = self.loaded(
            """g (float x) => (float y, float x, float[1] c) <float[1] c = {7}> { y = Neg(x) }"""
        )
        for value in (2, 3, 4, 5):
            found = model(x=np.float32(value))
            self.assertEqual([a.tolist() for a in found.values()], [-value, value, [7]])

    def test_pinned_memory_is_the_hosts(self):
        found = self.loaded()(x=torch.tensor(X).pin_memory())["y"]
        np.testing.assert_array_equal(found, -X)

    def test_bad_input_leaves_the_model_usable(self):
        model, x = self.loaded(), torch.tensor(X).cuda()
        for bad in (x.T, x.double(), x[:3]):
            with self.assertRaises(enginesmith.InputError):
                model(x=bad)
        np.testing.assert_array_equal(model(x=X)["y"], -X)

    def test_models_are_loaded_and_run_on_several_threads_beside_pytorch(self):
        paths = [self.loaded(rows=rows).path for rows in (SIDE, "N") * 3]

        def work(path):
            for step in range(4):
                with enginesmith.load(path, "cuda") as model:
                    found = torch.from_dlpack(model(x=torch.tensor(X).cuda() + step)["y"])
                np.testing.assert_array_equal(found.cpu(), -(X + step))

        with ThreadPoolExecutor(len(paths)) as pool:
            list(pool.map(work, paths))

    @parameterized.parameters(SIDE, "N")
    def test_calls_and_closed_models_leave_no_memory_behind(self, rows):
        x, free = torch.tensor(X).cuda(), []
        for _ in range(8):
            with self.loaded(rows=rows) as model:
                for _ in range(20):
                    torch.from_dlpack(model(x=x)["y"])
            free.append(torch.cuda.mem_get_info()[0])
        self.assertLess(free[1] - free[-1], 4 * X.nbytes, free)

    def test_the_emulation_rounds_on_the_gpu_as_on_the_cpu(self):
        self.assert_outcome(self.convert(graph()), 0)
        commands.succeeding("check", self.folder / "half.report.json", "--device=cuda")
        model, x = prepare(load_model(self.half)), testing.noise(9, 64, 8)
        found, wanted = (OneSession(model, opened)([x])[0] for opened in (emulating, on_cpu))
        self.assertGreater(np.mean(found == wanted), 0.99)

    def test_an_overflow_fails_the_gate(self):
        text = "g (float[N,8] x) => (float[N,8] y) <{0} k = {{{1}}}> {{ {2} }}"
        exact = graph(text.format("float", 60000, "p = Mul(x, k)  y = Div(p, k)"))
        steps = "h = Cast<to=10>(x)  p = Mul(h, k)  q = Div(p, k)  y = Cast<to=1>(q)"
        half = graph(text.format("float16", np.float16(60000).view(np.uint16), steps))
        self.assert_outcome(self.check(exact, half, "--device=cuda"), 1, "FAILED")

    def test_fixed_shapes_are_timed_as_a_cuda_graph(self):
        found = json.loads(commands.succeeding("bench", self.loaded().path, "--json").out)
        self.assertIsNotNone(found["cuda_graph_ms"])
