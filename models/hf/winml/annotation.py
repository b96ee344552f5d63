"""What an exported graph says of itself: each node's tag, and winml's lists of its tensors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import input_specs
from enginesmith.common.graph.modules import MODULE_KEY, TAG_KEY, module_path
from enginesmith.common.inputs import pretrained
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.winml.hierarchy import Hierarchy

_DEPTH_KEY = "winml.hierarchy.depth"


@dataclass(frozen=True)
class Annotation:
    """A recipe's `annotate`."""

    settings: HfSettings
    hierarchy: Hierarchy
    missing: Sequence[str]  # The weights that the checkpoint lacks
    ranges: Mapping[str, list[float]]
    output_axes: Mapping[str, Mapping[int, str | int]]
    of_nodes: dict[str, str] = field(default_factory=dict)  # Filled in, even for a clean graph

    def __call__(self, graph: ir.Model) -> None:
        floats = (v for v in graph.graph.initializers.values() if v.dtype == ir.DataType.FLOAT)
        weights = (value.const_value for value in floats)
        if self.missing and any(w is not None and np.isnan(w.numpy()).any() for w in weights):
            raise pretrained.lacking_error(self.settings.model, list(self.missing))
        for node in graph.graph.all_nodes():
            self._tag(node)
        for value in graph.graph.outputs:
            _declare_axes(value, self.output_axes.get(str(value.name), {}))
        inputs = [
            {
                "name": n,
                "dtype": str(spec.dtype),
                "shape": spec.shape,
                "value_range": self.ranges[n],
            }
            for n, spec in input_specs(graph).items()
        ]
        outputs = [{"name": value.name} for value in graph.graph.outputs]
        graph.metadata_props["winml.io.inputs"] = json.dumps(inputs)
        graph.metadata_props["winml.io.outputs"] = json.dumps(outputs)

    def _tag(self, node: ir.Node) -> None:
        """After optimisation, from the module path that the node has kept."""
        node.metadata_props[MODULE_KEY] = f"{module_path(node)}.".removeprefix("model.")[:-1]
        tag = self.of_nodes[str(node.name)] = self.hierarchy.tag_of(node)
        tag = tag if self.settings.full_tags else tag[tag.rindex("/") :]
        node.metadata_props.update({TAG_KEY: tag, _DEPTH_KEY: str(tag.count("/"))})
        if not self.settings.tags:
            node.metadata_props.clear()


def _declare_axes(value: ir.Value, axes: Mapping[int, str | int]) -> None:
    if past := [index for index in axes if index >= len(value.shape or ())]:
        raise InputError(f"dynamic_axes: the output {value.name!r} has no axis {past[0]}.")
    if axes:
        value.shape = ir.Shape([axes.get(i, side) for i, side in enumerate(value.shape or ())])


def value_ranges(config: Any, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """What winml's consumers draw calibration data from; the upper end is not included."""
    ranges = {}
    for name, first in samples[0].inputs.items():
        arrays = (sample.inputs[name] for sample in samples)
        values = np.array([(array.min(), array.max()) for array in arrays if array.size])
        if first.dtype.kind == "f":
            ranges[name] = [float(values.min()), float(values.max())]
        else:
            words = getattr(config, "vocab_size", 0) if name.endswith("input_ids") else 0
            ranges[name] = [0, max(int(values.max()) + 1, words, 2)]
    return ranges
