"""Our side of running an engine through Polygraphy, against a mock of its runner."""

import types
from pathlib import Path
from unittest import mock

import numpy as np
from absl.testing import absltest
from polygraphy.backend.trt import TrtRunner

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph import testing
from enginesmith.trt import machine, runners
from enginesmith.trt.parity import engine_gate

RANGES = ([(1, 3), (2, 3), (2, 3)], [(3, 3), (4, 3), (6, 3)])
RTX_HEADER = b"vtrt" + bytes(20) + bytes([1, 7, 1, 116])


class MockPolygraphyTest(absltest.TestCase):
    def setUp(self):
        folder = Path(self.create_tempdir())
        self.graph = testing.saved(
            folder, testing.proto("g (float[N,3] x) => (float[N,3] y) { y = Neg(x) }")
        )
        self.engine = folder / "m.engine"
        self.engine.write_bytes(RTX_HEADER)

    def gate_with(self, compute):
        # The real class's signatures, so that a call that Polygraphy would refuse fails here too.
        runner = mock.create_autospec(TrtRunner, instance=True)
        runner.__enter__.return_value = runner
        runner.__exit__.return_value = False
        runner.get_input_metadata.return_value = {
            "x": types.SimpleNamespace(dtype=np.float32, shape=(-1, 3))
        }
        runner.engine = types.SimpleNamespace(
            num_optimization_profiles=2, get_tensor_profile_shape=lambda _name, index: RANGES[index]
        )
        runner.infer.side_effect = lambda inputs: {"y": compute(inputs["x"])}
        self.enter_context(mock.patch.object(machine, "gpus", lambda: [machine.Gpu("mock", 89)]))
        self.enter_context(mock.patch.object(runners, "_polygraphy_runner", lambda _file: runner))
        samples = testing.noise_samples({"x": (2, 3)}, 1)
        return engine_gate(
            self.graph, self.engine, samples, Criteria([relative_error(0.01)])
        ).gate, runner

    def test_a_right_engine_passes_on_every_profile(self):
        gate, runner = self.gate_with(np.negative)
        self.assertEqual(gate.status, "passed")
        runner.set_profile.assert_called_once_with(1)

    def test_an_engine_that_is_wrong_only_at_its_largest_shape_fails(self):
        gate, _ = self.gate_with(lambda x: x if len(x) == 6 else -x)
        self.assertEqual(gate.status, "failed")
        self.assertIn("at 6x3", gate.reason)

    def test_no_gpu_and_the_other_product_are_explained(self):
        with (
            mock.patch.object(machine, "gpus", list),
            self.assertRaisesRegex(StageError, "needs a GPU"),
        ):
            self.enter_context(runners.open_engine(self.engine))
        with self.assertRaisesRegex(InputError, "TensorRT-RTX 1.7.1.116. Rebuild"):
            self.enter_context(runners.open_engine(self.engine, "trtexec"))
