"""Our side of running an engine, against a mock driver and a mock TensorRT behind real bindings."""

import gc
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph import testing
from enginesmith.common.graph.files import load_model
from enginesmith.common.report.kernels import ModuleCount
from enginesmith.runtime import timing
from enginesmith.runtime.load import open_model
from enginesmith.runtime.mocks.driver import at, on_gpu
from enginesmith.runtime.mocks.machine import with_gpu, with_tensorrt
from enginesmith.runtime.mocks.strict import Like
from enginesmith.runtime.opening import open_engine
from enginesmith.runtime.verification.gates import DeviceGates
from enginesmith.trt import driver, machine
from enginesmith.trt.build import build_engine
from enginesmith.trt.counting import counted
from enginesmith.trt.options import EngineOptions

MAJOR = int(os.environ.get("TENSORRT_MAJOR", 0))
BACKEND = "tensorrt" if MAJOR else "rtx"
RANGES = ({"x": ((1, 3), (2, 3), (2, 3))}, {"x": ((3, 3), (4, 3), (6, 3))})
NEGATIVE = "g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }"
X = testing.noise(0, 6, 3)


class MockTensorRtTest(parameterized.TestCase):
    def setUp(self):
        self.folder, self.driver = Path(self.create_tempdir()), with_gpu(self)
        self.library = with_tensorrt(self, self.driver, BACKEND, MAJOR)
        self.engine = self.folder / "m.engine"

    def loaded(self, text=NEGATIVE, profiles=RANGES, **options):
        self.graph = testing.saved(self.folder, testing.proto(text), "m.onnx")
        build_engine(self.graph, self.engine, EngineOptions(profiles=profiles, **options))
        return open_model(self.engine)

    def fixed(self):
        return self.loaded(NEGATIVE.replace("[N", "[2"), ())

    def test_the_mocks_refuse_what_the_real_libraries_lack(self):
        real = self.library.real
        context = Like(real.IExecutionContext, execute_async_v3=bool, execute_async_v9=bool)
        self.assertTrue(context.execute_async_v3(7))
        for arguments in ((), ("7",), (7, 7)):
            self.assertRaises(TypeError, context.execute_async_v3, *arguments)
        self.assertFalse(hasattr(context, "execute_async_v9"))
        self.assertRaises(AttributeError, setattr, context, "speed", 1)
        self.assertRaises(AttributeError, driver.call, "cuStreamHurry")
        self.assertRaisesRegex(RuntimeError, "not found", driver.call, "cuCtxSynchronize")
        self.assertRaisesRegex(StageError, "INVALID_CONTEXT", driver.call, "cuMemAlloc", 4)

    def test_the_profile_follows_the_shape_and_bad_input_leaves_it_usable(self):
        model = self.loaded()
        for wrong, cause in (
            ({"x": np.zeros((7, 3), np.float32)}, "takes x 1x3 to 2x3; x 3x3 to 6x3; the input is"),
            ({"x": X.astype(float)}, "'x' is float64"),
            ({"z": X}, "no input 'z'"),
        ):
            with self.assertRaisesRegex(InputError, cause):
                model(wrong)
        for rows in (2, 6, 1, 3):
            np.testing.assert_array_equal(model(x=X[:rows])["y"], -X[:rows])
        self.assertEqual(self.driver.calls["cuGraphLaunch"], 0)

    def test_two_inputs_of_one_axis_have_to_agree(self):
        text = "g (float[N] x, float[N] mask) => (float[N] y) { y = Mul(x, mask) }"
        model = self.loaded(text, (), axes={"N": (1, 2, 4)})
        with self.assertRaisesRegex(InputError, "N has to have one size"):
            model(x=X[0], mask=X[0, :1])

    def test_fixed_shapes_replay_as_a_graph_in_the_same_buffers(self):
        model = self.fixed()
        results = [model(x=X[i : i + 2])["y"] for i in (0, 2, 4)]
        np.testing.assert_array_equal(np.concatenate(results), -X)
        self.assertEqual([self.driver.calls[n] for n in ("cuGraphLaunch", "cuMemAlloc")], [2, 2])
        model.close()
        gc.collect()
        self.assertEmpty(self.driver.memory)

    def test_an_engine_is_not_captured_if_it_says_that_it_cannot_be(self):
        self.library.is_capturable = False
        self.fixed()(x=X[:2])
        can_say = hasattr(self.library.real.IExecutionContext, "is_stream_capturable")
        self.assertEqual(self.driver.calls["cuStreamBeginCapture"], int(not can_say))

    def test_an_input_that_is_read_on_the_host_is_never_replayed(self):
        text = """g (float[6,3] x, int64[1] start) => (float[2,3] y) <int64[1] two = {2}> {
            end = Add(start, two)  y = Slice(x, start, end) }"""
        model = self.loaded(text, ({"start": ((0,), (1,), (4,))},))
        for start in (0, 3, 1):
            np.testing.assert_array_equal(model(x=X, start=np.array([start]))["y"], X[start:][:2])

    def test_a_gpu_tensor_never_passes_through_the_host_and_its_result_is_the_callers(self):
        model = self.fixed()
        first, second = (model(x=on_gpu(X[i : i + 2]))["y"] for i in (0, 2))
        np.testing.assert_array_equal(at(first.address, first.shape), -X[:2])
        again = model(x=second)["y"]
        np.testing.assert_array_equal(at(again.address, again.shape), X[2:4])
        self.assertEmpty([name for name in self.driver.calls if "HtoD" in name or "DtoH" in name])
        again.__dlpack__(stream=55)
        del again
        before = self.driver.calls["cuMemAlloc"]
        model(x=first)
        self.assertEqual((self.driver.calls["cuMemAlloc"], self.driver.followed), (before, [55]))

    def test_an_output_whose_shape_follows_from_the_values(self):
        model = self.loaded("g (float[N,3] x) => (int64[2,M] y) { r = Relu(x)  y = NonZero(r) }")
        for rows in (2, 6):
            np.testing.assert_array_equal(model(x=X[:rows])["y"], np.nonzero(X[:rows] > 0))

    def test_threads_get_their_own_results(self):
        model, inputs = self.loaded(), [testing.noise(n, 1 + n % 6, 3) for n in range(200)]
        with ThreadPoolExecutor(8) as pool:
            for x, result in zip(inputs, pool.map(lambda x: model(x=x), inputs), strict=True):
                np.testing.assert_array_equal(result["y"], -x)

    def test_the_gate_fails_an_engine_that_is_wrong_only_at_its_largest_shape(self):
        self.loaded()
        samples, criteria = (
            testing.noise_samples({"x": (2, 3)}, 1),
            Criteria([relative_error(0.01)]),
        )
        device_gates = DeviceGates(self.graph, samples, criteria)
        self.assertEqual(device_gates.engine(self.engine).gate.status, "passed")
        self.library.compute = lambda graph, i: {"y": i["x"]} if len(i["x"]) == 6 else graph(i)
        self.assertIn("at 6x3", device_gates.engine(self.engine).gate.reason)

    def test_bench_has_three_times_the_memory_and_the_shape(self):
        found = timing.time_model(model := self.fixed(), timing.timed_inputs(model, (), {}), 1, 2)
        self.assertNotIn(None, (found.without_copies_ms, found.cuda_graph_ms))
        self.assertEqual(
            (found.shapes, found.gpu_memory_bytes, found.memory_bytes), ({"x": [2, 3]}, 48, 4096)
        )

    def test_the_inspector_and_the_profiler_give_each_modules_kernels_and_time(self):
        text = 'g (float[2,3] x) => (float[2,3] y) { ["/a/N"] n = Neg(x)  ["/b/A"] y = Abs(n) }'
        layers, times = self.loaded(text, ()).session.profiled({"x": X[:2]})
        found = counted(layers, load_model(self.graph), times)
        self.assertEqual(found.modules, [ModuleCount(name, 1, 16, 0.5) for name in "ab"])

    def test_a_driver_that_is_too_old_is_named_before_anything_can_crash(self):
        self.loaded()
        self.library.starts = False
        with self.assertRaisesRegex(StageError, "cannot start on the driver .*error: 35"):
            open_model(self.engine)
        self.driver.version = 12040
        with (
            mock.patch("importlib.metadata.distributions", lambda name: ["cu13" in name]),
            self.assertRaisesRegex(StageError, "needs driver 580 .* this one is .*CUDA 12.4"),
        ):
            open_model(self.engine)

    def test_the_builders_options_have_their_names_in_the_bindings(self):
        options = {"workspace": 2**20, "tf32": True, "optimization_level": 5}
        self.loaded(**options | ({"hardware_compatibility": "ampere+"} if MAJOR else {}))
        if MAJOR == 10:
            with self.assertRaisesRegex(StageError, "same-compute-capability needs TensorRT 10.9"):
                self.loaded(hardware_compatibility="same-compute-capability")
        elif MAJOR:
            self.loaded(hardware_compatibility="same-compute-capability")

    def test_an_engine_that_cannot_run_here_is_explained(self):
        self.loaded()
        other = "rtx" if MAJOR else "trtexec"
        self.assertRaisesRegex(InputError, "Rebuild it", open_engine, self.engine, other)
        self.driver.name = "Another"
        for sm, release, cause in (
            [(89, "generic", "does not load .* rebuild it here.*\n.*incompatible device")]
            if MAJOR
            else [
                (90, "generic", r"full TensorRT: run .*\[tensorrt\]"),
                (87, "5.15-tegra", "full TensorRT: install JetPack's"),
            ]
        ):
            self.driver.sm = sm
            with mock.patch("platform.release", return_value=release):
                self.assertRaisesRegex(StageError, cause, open_model, self.engine)
        with mock.patch.object(machine, "gpus", list):
            self.assertRaisesRegex(StageError, "needs a GPU", open_model, self.engine)
