"""Real builds with TensorRT-RTX. No engine is run."""

import subprocess
from pathlib import Path
from unittest import mock

from absl.testing import parameterized

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph import testing
from enginesmith.trt import machine, polygraphy_backend
from enginesmith.trt.build import backend_for, build_engine, memory_gate
from enginesmith.trt.engine_file import read_engine_file, why_not_here
from enginesmith.trt.options import EngineOptions


class BuildTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir("a folder, with spaces"))
        self.engine = self.folder / "m.engine"

    def build(self, model, **options):
        return build_engine(
            testing.saved(self.folder, model), self.engine, EngineOptions("rtx", **options)
        )

    def convolutions(self, kind="float", dtype="float32"):
        text = f"""g ({kind}[N,64,64,64] x) => ({kind}[N,64,64,64] y) {{
            a = Conv(x, w)  r = Relu(a)  y = Conv(r, w) }}"""
        return testing.proto(text, w=testing.noise(0, 64, 64, 1, 1).astype(dtype))

    def test_the_graphs_types_decide_the_engines_weights(self):
        full = self.build(self.convolutions(), axes={"N": (1, 1, 1)})
        half = self.build(self.convolutions("float16", "float16"), axes={"N": (1, 1, 1)})
        self.assertBetween(half.weight_bytes / full.weight_bytes, 0.4, 0.6)
        self.assertTrue(read_engine_file(self.engine).is_rtx)
        self.assertEqual(read_engine_file(self.engine).version, half.version)

    def test_profiles_and_targets_reach_the_builder_and_memory_is_a_gate(self):
        small, large = ({"x": ((1, 64, 64, 64), (n, 64, 64, 64), (n, 64, 64, 64))} for n in (2, 64))
        options = {"workspace": 2**30, "optimization_level": 1, "tf32": True, "rtx_targets": (75,)}
        facts = self.build(self.convolutions(), profiles=(large, small), **options)
        self.assertGreaterEqual(facts.activation_bytes, 64 * 64**3 * 4)
        self.assertIn("SM 75 under", facts.runs_on)
        self.assertEqual(memory_gate(facts, 10**9).status, "passed")
        self.assertEqual(memory_gate(facts, 10**7).status, "failed")
        with mock.patch.object(machine, "gpus", lambda: [machine.Gpu("H100", 90)]):
            self.assertRegex(why_not_here(self.engine), r"H100 \(SM 90\). Build one with full")

    def test_a_mock_builders_version_may_have_a_wheels_suffix(self):
        self.engine.write_bytes(b"ftrt")
        done = subprocess.CompletedProcess([], 0, b"TensorRT version: 10.14.1.48.post1\n")
        source = testing.saved(self.folder, self.convolutions())
        with (
            mock.patch.object(polygraphy_backend, "run_logged", return_value=done),
            mock.patch.object(machine, "is_installed"),
        ):
            facts = build_engine(
                source, self.engine, EngineOptions("tensorrt", axes={"N": (1, 1, 1)})
            )
        self.assertEqual(facts.version, "10.14.1.48")

    def test_a_refused_node_is_named_with_its_module_and_a_way_round(self):
        model = testing.proto("""g (float[8] x) => (int64[1,?] y) {
            r = Relu(x)  ["/head/filter/NonZero"] y = NonZero(r) }""")
        with self.assertRaisesRegex(
            StageError, "NonZero node .* in head.filter.*keep shapes fixed"
        ):
            self.build(model)

    @parameterized.parameters(
        (
            """g (float[4,4] x) => (float[4,4] y) { [node] p = MatMul(x, x)  y = local.cut(p) }
            <domain: "local", opset_import: ["": 18]>
            cut (a) => (b) { s = SplitToSequence(a)  b = ConcatFromSequence<axis = 0>(s) }""",
            "refuses the SplitToSequence .* in place of a list",
        ),
        (
            "g (uint8[2,4] x) => (uint8[4,2] y) { y = Transpose(x) }",
            "refuses the Transpose .* uint8",
        ),
        (
            """g (float[1,9,4] b, float[1,1,9] s) => (int64[?,3] y) {
            most = Constant<value_ints = [3]>()  y = NonMaxSuppression(b, s, most) }""",
            "refuses the NonMaxSuppression",
        ),
    )
    def test_the_node_at_fault_is_the_one_named(self, text, said):
        with self.assertRaisesRegex(StageError, said):
            self.build(testing.proto(text))

    @parameterized.parameters(
        ("rtx", {"timing_cache": Path("t")}, "--timing-cache"),
        ("rtx", {"version_compatible": True}, "--version-compatible"),
        ("rtx", {"hardware_compatibility": "ampere+"}, "--hardware-compatibility"),
        ("tensorrt", {"rtx_targets": (89,)}, "--rtx-target"),
    )
    def test_an_option_that_the_back_end_lacks_is_an_error(self, backend, options, flag):
        with self.assertRaisesRegex(InputError, f"has no {flag}"):
            backend_for(EngineOptions(backend, **options))

    @parameterized.parameters(
        (True, {"tensorrt", "trtexec", "rtx"}, "tensorrt"),
        (True, {"trtexec", "rtx"}, "trtexec"),
        (True, {"rtx"}, "rtx"),
        (False, {"tensorrt", "trtexec", "rtx"}, "rtx"),
    )
    def test_auto_takes_full_tensorrt_only_where_it_can_run(self, gpu, installed, expected):
        gpus = [machine.Gpu("any", 89)] * gpu
        with mock.patch.multiple(machine, gpus=lambda: gpus, is_installed=installed.__contains__):
            self.assertEqual(backend_for(EngineOptions()), expected)
