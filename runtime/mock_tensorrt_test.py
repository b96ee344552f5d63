"""Our side of running an engine, against mocks of the CUDA driver and of TensorRT."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import absltest

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph import testing
from enginesmith.runtime import mock_gpu, timing
from enginesmith.runtime.gates import Examiner
from enginesmith.runtime.load import load
from enginesmith.runtime.opening import open_engine
from enginesmith.trt import machine

RANGES = ([(1, 3), (2, 3), (2, 3)], [(3, 3), (4, 3), (6, 3)])
X = testing.noise(0, 6, 3)


class MockTensorRtTest(absltest.TestCase):
    def setUp(self):
        self.folder, self.driver = Path(self.create_tempdir()), mock_gpu.install(self)
        self.engine = self.folder / "m.engine"
        self.engine.write_bytes(mock_gpu.RTX_HEADER)
        self.enter_context(mock.patch.object(machine, "is_installed", lambda _: True))

    def loaded(self, compute=np.negative, ranges=RANGES, late=False):
        module = mock_gpu.tensorrt(self.driver, compute, ranges, late)
        self.enter_context(mock.patch.dict(sys.modules, tensorrt_rtx=module))
        return load(self.engine)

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

    def test_fixed_shapes_replay_as_a_graph_in_the_same_buffers(self):
        model = self.loaded(ranges=())
        results = [model(x=X[i : i + 2])["y"] for i in (0, 2, 4)]
        np.testing.assert_array_equal(np.concatenate(results), -X)
        self.assertEqual([self.driver.calls[n] for n in ("cuGraphLaunch", "cuMemAlloc_v2")], [2, 2])
        model.close()
        gc.collect()
        self.assertEmpty(self.driver.memory)

    def test_a_gpu_tensor_never_passes_through_the_host_and_its_result_is_the_callers(self):
        model = self.loaded(ranges=())
        first, second = (model(x=mock_gpu.on_gpu(X[i : i + 2]))["y"] for i in (0, 2))
        np.testing.assert_array_equal(mock_gpu.at(first.address, first.shape), -X[:2])
        again = model(x=second)["y"]
        np.testing.assert_array_equal(mock_gpu.at(again.address, again.shape), X[2:4])
        self.assertEmpty([name for name in self.driver.calls if "HtoD" in name or "DtoH" in name])
        del again
        before = self.driver.calls["cuMemAlloc_v2"]
        model(x=first)
        self.assertEqual(self.driver.calls["cuMemAlloc_v2"], before)

    def test_an_output_whose_shape_follows_from_the_values(self):
        model = self.loaded(lambda x: x[x > 0], late=True)
        for rows in (2, 6):
            np.testing.assert_array_equal(model(x=X[:rows])["y"], X[:rows][X[:rows] > 0])

    def test_threads_get_their_own_results(self):
        model, inputs = self.loaded(), [testing.noise(n, 1 + n % 6, 3) for n in range(200)]
        with ThreadPoolExecutor(8) as pool:
            for x, result in zip(inputs, pool.map(lambda x: model(x=x), inputs), strict=True):
                np.testing.assert_array_equal(result["y"], -x)

    def test_the_gate_fails_an_engine_that_is_wrong_only_at_its_largest_shape(self):
        graph = testing.saved(
            self.folder, testing.proto("g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }")
        )
        examiner = Examiner(
            graph, testing.noise_samples({"x": (2, 3)}, 1), Criteria([relative_error(0.01)])
        )
        self.loaded()
        self.assertEqual(examiner.engine(self.engine).gate.status, "passed")
        self.loaded(lambda x: x if len(x) == 6 else -x)
        self.assertIn("at 6x3", examiner.engine(self.engine).gate.reason)

    def test_bench_has_three_times_the_memory_and_the_shape(self):
        found = timing.time_model(self.loaded(ranges=()), timing.Workload((), {}, 1, 2))
        self.assertNotIn(None, (found.without_copies_ms, found.cuda_graph_ms))
        self.assertEqual(
            (found.shapes, found.gpu_memory_bytes, found.memory_bytes), ({"x": [2, 3]}, 48, 4096)
        )

    def test_an_engine_that_cannot_run_here_is_explained(self):
        self.engine.write_bytes(mock_gpu.RTX_HEADER + b"foreign")
        with self.assertRaisesRegex(StageError, "m.engine.* does not load .* rebuild it here"):
            self.loaded()
        with self.assertRaisesRegex(InputError, "TensorRT-RTX 1.7.1.116. Rebuild"):
            open_engine(self.engine, "trtexec")
        for gpus, processor, cause in (
            ([], "x86_64", "needs a GPU"),
            ([machine.Gpu("H100", 90)], "x86_64", r"full TensorRT: run .*\[tensorrt\]"),
            ([machine.Gpu("Orin", 87)], "aarch64", "full TensorRT: install JetPack's"),
        ):
            with (
                mock.patch.object(machine, "gpus", return_value=gpus),
                mock.patch("platform.machine", return_value=processor),
                self.assertRaisesRegex(StageError, cause),
            ):
                load(self.engine)
