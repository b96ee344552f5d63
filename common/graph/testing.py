"""Small graphs for tests, written in ONNX's text syntax."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from enginesmith.common.base.arrays import Sample
from enginesmith.common.graph.prepare import prepare


def proto(text: str, opset: int = 18, **weights: np.ndarray) -> onnx.ModelProto:
    """The graph in `text`, which may use `weights` by name and be followed by local functions."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def prepared(text: str, opset: int = 18, **weights: np.ndarray) -> ir.Model:
    return prepare(ir.from_proto(proto(text, opset, **weights)))


def saved(folder: str | Path, model: onnx.ModelProto, name: str = "model.onnx") -> Path:
    onnx.save(model, Path(folder, name))
    return Path(folder, name)


def noise(seed: int, *shape: int, scale: float = 1.0) -> np.ndarray:
    return (np.random.default_rng(seed).standard_normal(shape) * scale).astype(np.float32)


def noise_samples(
    shapes: Mapping[str, tuple[int, ...]], count: int = 4, scale: float = 1.0
) -> list[Sample]:
    def inputs(seed: int) -> dict[str, np.ndarray]:
        return {n: noise(seed + 50 * i, *s, scale=scale) for i, (n, s) in enumerate(shapes.items())}

    return [Sample(f"noise {seed}", inputs(100 + seed)) for seed in range(count)]


def operators(model: ir.Model) -> list[str]:
    return [node.op_type for node in model.graph.all_nodes()]
