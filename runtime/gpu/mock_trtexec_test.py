"""Our side of the trtexec back end, against a mock. It says nothing of the real program."""

import json
import os
import sys
from pathlib import Path
from unittest import mock

import onnx
from absl.testing import parameterized

from enginesmith.common.base.errors import StageError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph import testing
from enginesmith.runtime import timing
from enginesmith.runtime.opening import open_engine
from enginesmith.runtime.verification.gates import DeviceGates
from enginesmith.trt.build import build_engine
from enginesmith.trt.options import EngineOptions

# Its "engine" computes FACTOR * x. It logs its arguments, a run to a line.
MOCK = """
import array, json, os, sys
version = os.environ["VERSION"]
print(f"&&&& RUNNING TensorRT.trtexec [TensorRT v{version}]")
flags = dict(word.partition("=")[::2] for word in sys.argv[1:])
half = [{"Dimensions": [2, 3], "Format/Datatype": "Row major linear FP16 format"}]
LAYERS = {"Layers": [{"Name": "sum", "LayerType": "PointWiseV2", "Inputs": half, "Outputs": half}]}
if "--help" in flags:
    sys.exit()
with open(os.environ["CALLS"], "a") as calls:
    print(json.dumps(sys.argv[1:]), file=calls)
if "--saveEngine" in flags:
    print("[I] TensorRT version: 10.3.0")
    json.dump(LAYERS, open(flags["--exportLayerInfo"], "w"))
    open(os.environ["CALLS"] + ".onnx", "wb").write(open(flags["--onnx"], "rb").read())
    print("[I] [TRT] Total Activation Memory: 2048\\n[I] [TRT] Total Weights Memory: 512")
    open(flags["--saveEngine"], "wb").write(b"ftrt" + bytes(20) + bytes([10, 3, 0, 26]))
elif "FOREIGN" in os.environ or "--versionCompatible" not in flags:
    sys.exit("[E] Engine deserialization failed")
elif "--exportProfile" in flags:
    json.dump(LAYERS, open(flags["--exportLayerInfo"], "w"))
    times = [{"count": 9}, {"name": "sum", "medianMs": 0.25}]
    json.dump(times, open(flags["--exportProfile"], "w"))
elif "--exportTimes" in flags:
    print("[I] Created execution context with device memory size: 2 MiB")
    is_graph = "--useCudaGraph" in flags or (version > "11" and "--noCudaGraph" not in flags)
    times = [{"latencyMs": ms, "computeMs": ms / (2 + 2 * is_graph)} for ms in (900, 1, 2, 3)]
    json.dump(times, open(flags["--exportTimes"], "w"))
else:
    sides = flags["--shapes"].split(":")[1].replace("x", ".")
    x = array.array("f", open(flags["--loadInputs"].split(":")[1], "rb").read())
    y = array.array("f", (value * float(os.environ["FACTOR"]) for value in x))
    open(f"out_y.output.{sides}.fp32.raw", "wb").write(y)
"""
DOUBLE = 'g (float[N,3] x) => (float[N,3] "out/y") { "out/y" = Add(x, x) }'
PROFILES = ({"x": ((1, 3), (2, 3), (2, 3))}, {"x": ((3, 3), (4, 3), (5, 3))})


class MockTrtexecTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        program = self.folder / "trtexec"
        program.write_text(f"#!/bin/sh\nexec '{sys.executable}' -S '{program}.py' \"$@\"\n")
        program.chmod(0o755)
        program.with_suffix(".py").write_text(MOCK)
        settings = {"PATH": str(self.folder), "CALLS": str(self.folder / "calls")}
        self.enter_context(mock.patch.dict(os.environ, settings, VERSION="100300", FACTOR="2"))
        self.graph, self.engine = (
            testing.saved(self.folder, testing.proto(DOUBLE)),
            self.folder / "m.engine",
        )

    def build(self, **options):
        return build_engine(self.graph, self.engine, EngineOptions("trtexec", PROFILES, **options))

    def calls(self):
        return [json.loads(line) for line in (self.folder / "calls").read_text().splitlines()]

    def gate(self):
        samples = testing.noise_samples({"x": (2, 3)}, 1)
        device_gates = DeviceGates(self.graph, samples, Criteria([relative_error(0.01)]))
        return device_gates.engine(self.engine, "trtexec", PROFILES, self.graph).gate

    def test_every_option_is_spelled_as_trtexec_spells_it(self):
        cache = self.folder / "timing; cache"
        facts = self.build(
            workspace=2**30,
            optimization_level=5,
            timing_cache=cache,
            version_compatible=True,
            hardware_compatibility="ampere+",
        )
        self.assertEqual(
            [word for word in self.calls()[0][2:] if not word.startswith("--exportLayerInfo=")],
            [
                *("--stronglyTyped", "--skipInference"),
                *("--profile=0", "--minShapes=x:1x3", "--optShapes=x:2x3", "--maxShapes=x:2x3"),
                *("--profile=1", "--minShapes=x:3x3", "--optShapes=x:4x3", "--maxShapes=x:5x3"),
                "--profilingVerbosity=detailed",
                *(
                    "--noTF32",
                    "--memPoolSize=workspace:1024.000000",
                    "--builderOptimizationLevel=5",
                ),
                *(
                    f"--timingCacheFile={cache}",
                    "--versionCompatible",
                    "--hardwareCompatibilityLevel=ampere+",
                ),
            ],
        )
        self.assertEqual(
            (facts.version, facts.activation_bytes, facts.weight_bytes), ("10.3.0", 2048, 512)
        )

    def test_its_layers_are_counted_and_timed(self):
        self.assertEqual(str(self.build().kernels), "1 kernel, 0.0 kB written")
        self.assertEmpty(list(self.folder.glob("*.json")))
        model = open_engine(self.engine, "trtexec")
        layers, times = model.session.profiled({"x": testing.noise(0, 2, 3)})
        self.assertEqual(
            ([layer.written[0].bytes for layer in layers], times), ([12], {"sum": 0.25})
        )

    def test_a_version_before_10_3_is_refused(self):
        os.environ["VERSION"] = "8602"
        with self.assertRaisesRegex(StageError, "8.6.2 was found, and 10.3 or newer"):
            self.build()

    def test_the_gate_runs_both_ends_of_each_profile_and_shows_the_prediction(self):
        self.build()
        self.assertEqual(self.gate().status, "passed")
        self.assertEqual(
            [call[-2:] for call in self.calls()[1:7]],
            [
                [f"--useProfile={p}", f"--shapes=x:{n}x3"]
                for p, n in ((0, 2), (0, 1), (0, 2), (1, 3), (1, 4), (1, 5))
            ],
        )
        os.environ["FACTOR"] = "2.2"
        gate = self.gate()
        self.assertEqual((gate.status, gate.figures[0].predicted), ("failed", 0))
        self.assertAlmostEqual(gate.figures[0].value, 0.1, places=5)

    def test_an_engine_from_elsewhere_says_to_rebuild(self):
        self.build()
        os.environ["FOREIGN"] = "1"
        self.assertRegex(self.gate().reason, "built by TensorRT 10.3.0.26.*rebuild it")

    @parameterized.parameters(
        ("101601", ["--useSpinWait"]), ("110100", ["--includeDataTransfers", "--noCudaGraph"])
    )
    def test_timing_drops_the_warm_up_and_sets_each_versions_defaults(self, version, flags):
        self.build()
        os.environ["VERSION"] = version
        model = open_engine(self.engine, "trtexec")
        result = timing.time_model(model, timing.timed_inputs(model, (), {}), 1, 3)
        self.assertEqual((result.without_copies_ms, result.cuda_graph_ms), (1, 0.5))
        self.assertEqual((result.median_ms, result.memory_bytes), (2, 2 * 2**20))
        self.assertAlmostEqual(result.runs_per_second, 500)
        self.assertEqual(self.calls()[-1][-len(flags) :], flags)

    def test_a_form_that_full_tensorrt_misreads_is_respelled_or_refused(self):
        warp = """g (float[1,1,4,4] x, float[1,4,4,2] grid) => (float[1,1,4,4] y) {{
            y = GridSample<mode = "{}">(x, grid) }}"""
        for mode in ("linear", "cubic"):
            testing.saved(self.folder, testing.proto(warp.format(mode), 20), f"{mode}.onnx")
        build_engine(self.folder / "linear.onnx", self.engine, EngineOptions("trtexec"))
        self.assertEmpty(onnx.load(self.folder / "calls.onnx").graph.node[0].attribute)
        self.assertLen(onnx.load(self.folder / "linear.onnx").graph.node[0].attribute, 1)
        with self.assertRaisesRegex(StageError, "silently takes .* nearest-neighbour"):
            build_engine(self.folder / "cubic.onnx", self.engine, EngineOptions("trtexec"))
