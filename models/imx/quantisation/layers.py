"""Finds a layer that the chip lacks, before minutes are spent on the others."""

import io

import onnx
import onnx_ir as ir
import torch
from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.modules import label
from enginesmith.common.runners.torch_failure import explained

OPSET = 20  # The quantiser's own choice
# The ONNX operators that the converter reads. It may still refuse one for its sizes.
_READ = (
    "Abs Add ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Conv ConvTranspose Cos "
    "Div Dropout Equal Exp Expand Flatten Gather GatherElements Gelu Gemm GlobalAveragePool "
    "GroupNormalization HardSigmoid HardSwish Identity InstanceNormalization LayerNormalization "
    "LeakyRelu MatMul Max MaxPool Min Mul Neg Pad Pow PRelu ReduceMax ReduceMean ReduceMin "
    "ReduceSum Relu Reshape Resize Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub Tanh TopK "
    "Transpose Unsqueeze"
)


def require_supported(module: nn.Module, shape: tuple[int, ...]) -> None:
    stream = io.BytesIO()
    try:
        example = (torch.rand(1, *shape),)
        torch.onnx.export(module, example, stream, opset_version=OPSET, dynamo=False)  # type: ignore[arg-type]
    except Exception as error:  # The exporter passes on whatever the model's code raises.
        raise InputError(f"The model has an unsupported layer: {explained(error)}") from error
    graph = ir.from_proto(onnx.load_from_string(stream.getvalue())).graph
    from_image = {value for value in graph.inputs if not value.is_initializer()}
    for node in graph:
        if node.op_type == "Shape" or from_image.isdisjoint(node.inputs):
            continue
        from_image.update(node.outputs)
        kernel = node.attributes.get_ints("kernel_shape", (0, 0))
        if node.op_type not in _READ.split() or len(kernel) > 2:
            raise InputError(
                f"The model has an unsupported layer: the IMX500 cannot run the {label(node)}. "
                "Replace that layer, and train again."
            )
