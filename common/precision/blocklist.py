"""FP16 by onnxconverter-common's fixed list of operators, for those who depend on it."""

from collections.abc import Iterable

import onnx_ir as ir

from enginesmith.common.base.errors import StageError
from enginesmith.common.graph.files import LARGEST_SINGLE_FILE, in_memory, weight_bytes


def convert_by_blocklist(model: ir.Model, pinned: Iterable[ir.Node]) -> ir.Model:
    from onnxconverter_common import float16

    if weight_bytes(model) > LARGEST_SINGLE_FILE:
        raise StageError("--strategy blocklist cannot convert a model over 2 GB; leave it out.")
    proto = ir.to_proto(in_memory(model))
    try:
        converted = float16.convert_float_to_float16(
            proto, keep_io_types=True, node_block_list=[node.name for node in pinned]
        )
    except Exception as error:  # It reports an unexpected graph by whatever breaks first.
        raise StageError(
            f"onnxconverter-common cannot convert this graph ({error!r}). Leave out --strategy."
        ) from error
    result = ir.from_proto(converted)
    result.graph.sort()  # It appends its Casts at the end, which the checker refuses.
    return result
