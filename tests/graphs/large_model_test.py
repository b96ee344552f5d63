"""A graph past protobuf's 2 GB limit, before and after conversion. It needs 7 GB of disk."""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from absl.testing import absltest
from onnx import TensorProto, helper

from enginesmith.tests.support import commands

SIDE, LAYERS = 8192, 17  # 4.6 GB in FP32


class LargeModelTest(absltest.TestCase):
    def test_external_data_goes_in_and_comes_out(self):
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        noise = np.random.default_rng(0)
        matrix = noise.standard_normal((SIDE, SIDE), np.float32) / np.float32(SIDE**0.5)
        weights = []
        with (folder / "weights.bin").open("wb") as file:
            for layer in range(LAYERS):
                weights.append(
                    TensorProto(
                        name=f"w{layer}",
                        dims=matrix.shape,
                        data_type=TensorProto.FLOAT,
                        data_location=TensorProto.EXTERNAL,
                    )
                )
                for key, value in (
                    ("location", "weights.bin"),
                    ("offset", file.tell()),
                    ("length", matrix.nbytes),
                ):
                    weights[-1].external_data.add(key=key, value=str(value))
                matrix.tofile(file)
        nodes = [
            helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(LAYERS)
        ]
        first, last = (
            [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, (1, SIDE))]
            for i in (0, LAYERS)
        )
        graph = helper.make_graph(nodes, "large", first, last, weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
        onnx.save(model, folder / "m.onnx")
        np.savez(folder / "s.npz", x0=matrix[:1])

        outcome = commands.succeeding(
            "fp16", folder / "m.onnx", "--samples", folder, "-o", folder / "h.onnx", "--json"
        )
        report = json.loads(outcome.out)
        self.assertEqual(report["precision"]["fp16_share"], 1)
        self.assertAlmostEqual(
            report["files"]["h.onnx.data"]["bytes"] / (LAYERS * matrix.nbytes), 0.5, places=2
        )
        onnx.checker.check_model(folder / "h.onnx")
