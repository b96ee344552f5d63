"""Whether an operator has a narrow form: by its schema, and by a trial of its function body."""

import functools
from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from enginesmith.common.precision.formats import FP16, FP32, Format
from enginesmith.common.runners.kernels import lone_model, lone_node, shared_session

Slots = tuple[list[int], list[int]]  # The inputs and the outputs that are narrow when a node is


def allowed_by_schema(
    narrow: Format, node: ir.Node, opsets: Mapping[str, int]
) -> tuple[list[bool], ...]:
    """For each formal input, and then each output, whether it may have the format."""
    kind = f"tensor({narrow.dtype.name.lower()})"
    return _allowed(kind, node.domain, node.op_type, opsets.get(node.domain, 1))


def fails_trial(narrow: Format, node: ir.Node, slots: Slots, opsets: Mapping[str, int]) -> bool:
    """Whether the node alone is valid in FP32 and not in the format.

    A schema may allow a type that the operator's function body, or one of its attributes, does not.
    """
    narrowed, plain = (functools.partial(_trial, f, node, slots, opsets) for f in (narrow, FP32))
    must_load = narrow == FP16  # ONNX Runtime's CPU provider has hardly any kernel for the others.
    return not _is_valid(narrowed(), must_load) and _is_valid(plain(), must_load)


@functools.cache
def _allowed(kind: str, domain: str, op_type: str, opset: int) -> tuple[list[bool], ...]:
    try:
        schema: Any = onnx.defs.get_schema(op_type, opset, domain)
    except onnx.defs.SchemaError:
        own = [s for s in _runtime_schemas() if (s.domain, s.name) == (domain, op_type)]
        known = (s for s in own if s.since_version <= opset)
        schema = max(known, key=lambda s: s.since_version, default=None)
    sides = (schema.inputs, schema.outputs) if schema else ((), ())
    return tuple([kind in formal.types for formal in side] or [False] for side in sides)


@functools.cache
def _runtime_schemas() -> list[Any]:
    return runtime.get_all_operator_schema()


def _trial(to: Format, node: ir.Node, slots: Slots, opsets: Mapping[str, int]) -> bytes:
    def typed(value: ir.Value, is_narrow: bool) -> onnx.TypeProto:
        rank = None if value.shape is None else [None] * len(value.shape)
        return onnx.helper.make_tensor_type_proto(to.dtype if is_narrow else value.dtype or 0, rank)

    proto = lone_node(node)
    inputs, outputs = (
        {
            n: typed(v, i in narrow)
            for i, (n, v) in enumerate(zip(names, values, strict=True))
            if n and v
        }
        for names, values, narrow in (
            (proto.input, node.inputs, slots[0]),
            (proto.output, node.outputs, slots[1]),
        )
    )
    return lone_model([proto], inputs, outputs, opsets).SerializeToString()


@functools.lru_cache(4096)
def _is_valid(model: bytes, must_load: bool) -> bool:
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        if must_load:
            shared_session.__wrapped__(model, False)
    except Exception:  # ONNX Runtime's errors share no base class.
        return False
    return True
