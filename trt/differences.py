"""Where full TensorRT reads a graph otherwise than ONNX defines it, and from which version not.

TensorRT-RTX takes more, so a build with it proves little about a Jetson. The facts are from the
operator table, the change log and the importers of NVIDIA's onnx-tensorrt, 10.3 to 11.1.
"""

import collections
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.files import every_node
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.passes.portable import has_whole_exponent, spells_default

Version = tuple[int, ...]
REWRITE = "rewrite that module with operators that TensorRT supports, or end the graph before it"
UINT8 = "cast each uint8 input to float first: uint8 is taken only by a Cast at the graph's ends"
_RESPELL = "pass the file through `enginesmith fp16` or `build`, which respell it"
_OLDER_OPSET = "export at opset 20 or lower, which spells it out"
_CONSTANT = "make that a constant"
_REQUANTISE = "give the FP32 graph that it was made from to `enginesmith quantize`"
_WITH_ONNX_RUNTIMES = ("", "com.microsoft")
_MOST_NOTES = 5


def _always(_node: ir.Node) -> bool:
    return True


@dataclass(frozen=True)
class Difference:
    operators: str  # With spaces between. A star at the end stands for any ending.
    what: str = ""  # Of the node, if not every node of these operators has it
    applies: Callable[[ir.Node], object] = _always
    way_round: str = REWRITE
    fixed_in: Version | None = None
    misread_as: str = ""  # If it is not refused, but computed wrongly
    domains: tuple[str, ...] = ("",)

    def concerns(self, node: ir.Node) -> bool:
        named = (
            node.op_type.startswith(name[:-1]) if name[-1] == "*" else node.op_type == name
            for name in self.operators.split()
        )
        return node.domain in self.domains and any(named) and bool(self.applies(node))

    def sentence(self, node: ir.Node, more: int = 0) -> str:
        fixed = ".".join(map(str, self.fixed_in or ()))
        who = f"TensorRT before {fixed}" if fixed else "Full TensorRT"
        which = f"the {label(node)}" + (f" and {more} like it" if more else "")
        which += f" ({self.what})" if self.what else ""
        does = f"refuses {which}"
        if self.misread_as:
            does = f"silently takes {which} for {self.misread_as}"
        return f"{who} {does}. To get round it, {self.way_round}."


def _setting(name: str, test: Callable[[Any], object] = bool) -> Callable[[ir.Node], object]:
    return lambda node: name in node.attributes and test(node.attributes[name].value)


def _computed(index: int) -> Callable[[ir.Node], object]:
    """An input that comes from the graph's inputs. The parser folds what constants give."""

    def applies(node: ir.Node) -> bool:
        pending, seen = list(node.inputs[index : index + 1]), set()
        while pending:
            if (value := pending.pop()) is not None and value not in seen:
                if value.is_graph_input() and not value.is_initializer():
                    return True
                seen.add(value)
                pending += maker.inputs if (maker := value.producer()) else ()
        return False

    return applies


def _rank(node: ir.Node) -> int | None:
    first = node.inputs[0]
    return None if first is None or first.shape is None else len(first.shape)


def _later_output(node: ir.Node) -> bool:
    return any(value.uses() or value.is_graph_output() for value in node.outputs[1:])


def _has_uint8(node: ir.Node) -> bool:
    is_end = node.op_type in ("Cast", "Identity", "Shape", "Constant")
    has_bytes = any(v and v.dtype == ir.DataType.UINT8 for v in node.inputs)
    return has_bytes and not is_end and not any(kind.concerns(node) for kind in QUANTISED)


def _is_asymmetric(node: ir.Node) -> bool:
    """With no zero point, a QuantizeLinear gives uint8 unless it says otherwise."""
    if (zero := [*node.inputs, None][2]) is None:
        return node.op_type == "QuantizeLinear" and "output_dtype" not in node.attributes
    values = constant(zero)
    return values is not None and bool(values.dtype == np.uint8 or values.astype(np.float32).any())


def _large_k(node: ir.Node) -> bool:
    k = constant(node.inputs[1]) if len(node.inputs) > 1 else None
    return k is not None and k.max() > 3840


def _is_per_channel(node: ir.Node) -> bool:
    """From opset 21 its scale has a value for each channel, and not for each group."""
    graph = node.graph
    return graph is not None and graph.opset_imports.get("", 21) >= 21


def _is_whole(node: ir.Node) -> bool:
    first = node.inputs[0]
    return bool(first and first.dtype and first.dtype.is_integer())


# What ONNX Runtime's quantiser writes, and PyTorch's default quantisation-aware training
QUANTISED = (
    Difference(
        "DynamicQuantize* ConvInteger MatMulInteger* QAttention",
        "dynamic quantisation, as by ONNX Runtime's quantize_dynamic",
        way_round=_REQUANTISE,
        domains=_WITH_ONNX_RUNTIMES,
    ),
    Difference(
        "QLinear* QGemm",
        "static quantisation in ONNX Runtime's QOperator form",
        way_round=_REQUANTISE,
        domains=_WITH_ONNX_RUNTIMES,
    ),
    Difference(
        "MatMulNBits MatMulBnb4 GatherBlockQuantized",
        "ONNX Runtime's own quantisation of weights",
        way_round=_REQUANTISE,
        domains=_WITH_ONNX_RUNTIMES,
    ),
    Difference(
        "QuantizeLinear DequantizeLinear",
        "static Q/DQ quantisation that is asymmetric or uint8; TensorRT needs symmetric scales",
        _is_asymmetric,
        f"{_REQUANTISE}, or train with qint8 and a symmetric qscheme",
    ),
    Difference(
        "DequantizeLinear",
        "static Q/DQ quantisation with an int32 bias, as by ONNX Runtime's quantize_static",
        lambda node: node.inputs[0] and node.inputs[0].dtype == ir.DataType.INT32,
        _REQUANTISE,
    ),
)
DIFFERENCES = (
    *QUANTISED,
    Difference("GridSample", "mode linear", spells_default, _RESPELL, None, "nearest-neighbour"),
    Difference(
        "GridSample",
        "mode cubic",
        _setting("mode", lambda mode: mode == "cubic"),
        "export at opset 19 or lower, where the mode is spelled bicubic",
        misread_as="nearest-neighbour",
    ),
    Difference(
        "GRU LSTM RNN",
        "layout 1",
        _setting("layout"),
        "transpose the input, and use layout 0",
        misread_as="one whose first axis is time",
    ),
    Difference("GridSample", "5-D", lambda n: _rank(n) == 5, "sample the volume as 4-D slices"),
    Difference("ScatterND", "reduction none", spells_default, _RESPELL, (10, 9)),
    Difference("ScatterND", "with a reduction", _setting("reduction", lambda r: r != "none")),
    Difference("*", "on uint8", _has_uint8, UINT8),
    Difference("Pow", "an integer exponent", has_whole_exponent, "cast it to float", (10, 8)),
    Difference("Pow", "an integer base", _is_whole, "cast it to float", (10, 12)),
    Difference("GroupNormalization", "", _is_per_channel, _OLDER_OPSET, (10, 9)),
    Difference("Attention", way_round=_OLDER_OPSET, fixed_in=(10, 14)),
    Difference(
        "Attention",
        "3-D, or with a cache or its scores as outputs",
        lambda node: _rank(node) == 3 or any(node.inputs[4:6]) or _later_output(node),
        _OLDER_OPSET,
    ),
    Difference(
        "RMSNormalization RotaryEmbedding TensorScatter", "", _always, _OLDER_OPSET, (10, 15)
    ),
    Difference("BlackmanWindow HammingWindow HannWindow", "", _always, _CONSTANT, (10, 4)),
    Difference("STFT", way_round="express it as a convolution", fixed_in=(10, 5)),
    Difference("Squeeze Unsqueeze", "computed axes", _computed(1), _CONSTANT, (10, 7)),
    Difference("CumSum", "a computed axis", _computed(1), _CONSTANT, (10, 8)),
    Difference("Reduce*", "computed axes", _computed(1), _CONSTANT),
    Difference(
        "Einsum",
        "an ellipsis",
        _setting("equation", lambda equation: "..." in str(equation)),
        "give every axis a letter",
        (10, 12),
    ),
    Difference("Resize", "antialiased", _setting("antialias"), "resize with antialias=False"),
    Difference("TopK", "k over 3840", _large_k, "keep k at 3840 or below, in two steps if need be"),
    Difference(
        "AveragePool LpPool MaxPool", "dilated", _setting("dilations", lambda d: set(d) - {1})
    ),
    Difference("LayerNormalization MaxPool", "its further outputs are used", _later_output),
    Difference(
        "LpNormalization LpPool", "p is not 1 or 2", _setting("p", lambda p: p not in (1, 2))
    ),
    Difference("BatchNormalization", "training", _setting("training_mode"), "export in eval mode"),
    Difference(
        "Sequence* ConcatFromSequence SplitToSequence Optional*",
        way_round="use tensors of fixed number in place of a list, such as Split and Concat",
    ),
    Difference(
        "AffineGrid Bernoulli BitShift Bitwise* CenterCropPad Col2Im Compress DFT Det "
        "ImageDecoder MaxRoiPool MaxUnpool MelWeightMatrix "
        "Multinomial NegativeLogLikelihoodLoss RegexFullMatch SoftmaxCrossEntropyLoss "
        "String* TfIdfVectorizer Unique"
    ),
)


def differences_in(model: ir.Model, version: Version = ()) -> Iterator[tuple[Difference, ir.Node]]:
    """Those that `version` has; by default, those that any version from 10.3 has."""
    current = [d for d in DIFFERENCES if d.fixed_in is None or version < d.fixed_in]
    for node in every_node(model):
        yield from ((difference, node) for difference in current if difference.concerns(node))


def foreign_quantisation(model: ir.Model) -> str:
    """What kind the graph has that TensorRT refuses, and the way on. Empty if it has none."""
    for kind, node in itertools.product(QUANTISED, every_node(model)):
        if kind.concerns(node):
            return f"its {label(node)} is {kind.what}. To get round it, {kind.way_round}"
    return ""


def notes_on(model: ir.Model) -> list[str]:
    """A sentence on each kind of difference in the graph, the silent ones first."""
    nodes = collections.defaultdict(list)
    for difference, node in differences_in(model):
        nodes[difference].append(node)
    kinds = sorted(nodes, key=lambda difference: not difference.misread_as)
    notes = [kind.sentence(nodes[kind][0], len(nodes[kind]) - 1) for kind in kinds[:_MOST_NOTES]]
    left = sorted({nodes[kind][0].op_type for kind in kinds[_MOST_NOTES:]})
    return notes + ([f"Some TensorRT versions also refuse its {', '.join(left)}."] if left else [])
