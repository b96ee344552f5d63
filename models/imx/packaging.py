"""Adds the suppression to a quantised model, and writes the ONNX file that the converter reads."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import torch
from edgemdt_cl.pytorch import multiclass_nms_with_indices
from mct_quantizers import PytorchActivationQuantizationHolder, PytorchQuantizationWrapper
from mct_quantizers.pytorch.metadata import add_onnx_metadata
from torch import Tensor, nn

from enginesmith.common.base.arrays import Runner
from enginesmith.common.base.errors import StageError
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.common.runners.torch_failure import explained
from enginesmith.models.imx.card import INPUT, Card
from enginesmith.models.imx.quantisation.layers import OPSET


class Finished(nn.Module):
    """The network, float or quantised, with the outputs of its task."""

    def __init__(self, model: nn.Module, card: Card) -> None:
        super().__init__()
        self.model = model
        self._settings = card.suppression

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        result, wanted = self.model(images), self._settings
        outputs = (result,) if isinstance(result, Tensor) else tuple(result)
        if wanted is None:
            return outputs
        boxes, scores, *more = outputs
        kept = multiclass_nms_with_indices(boxes, scores, wanted.conf, wanted.iou, wanted.max_det)
        if not more:
            return kept.boxes, kept.scores, kept.labels, kept.n_valid
        rows = kept.indices.unsqueeze(-1).expand(-1, -1, more[0].size(-1))
        return kept.boxes, kept.scores, kept.labels, more[0].gather(1, rows), *more[1:]


def float_runner(module: nn.Module, card: Card) -> Runner:
    run = PyTorch(Finished(module, card))
    return lambda inputs: card.each_image(lambda one: run({"images": one[INPUT]}), inputs)


def write_onnx(quantised: Any, card: Card, example: Tensor, path: Path) -> None:
    """The toolkit's own exporter fails with current PyTorch, whose default is now dynamo."""
    finished = Finished(quantised, card).eval()
    for quantiser in _quantisers(quantised):
        quantiser.enable_custom_impl()
    with torch.no_grad():
        count = len(finished(example))
    names = [f"output_{index}" for index in range(count)] if count > 1 else ["output"]
    try:
        torch.onnx.export(
            finished,
            (example,),
            str(path),
            input_names=[INPUT],
            output_names=names,
            dynamic_axes={name: {0: "batch_size"} for name in (INPUT, *names)},
            opset_version=OPSET,
            dynamo=False,
        )
    except OSError:
        raise
    except Exception as error:  # The exporter passes on whatever the model's code raises.
        raise StageError(
            f"PyTorch cannot export the quantised model: {explained(error)}"
        ) from error
    model = add_onnx_metadata(onnx.load(path), quantised.metadata)
    for key, value in card.metadata().items():
        model.metadata_props.add(key=key, value=value)
    onnx.save(model, path)


def bits_per_layer(quantised: nn.Module) -> list[dict[str, Any]]:
    """A row for each layer with weights, and for each tensor of more than 8 bits."""
    rows = []
    for name, part in quantised.named_children():
        if isinstance(part, PytorchQuantizationWrapper) and "weight" in part.weights_quantizers:
            bits = part.weights_quantizers["weight"].num_bits
            size = part.weight.numel() * bits // 8
            rows.append({"layer": name, "holds": "weights", "bits": bits, "bytes": size})
        elif isinstance(part, PytorchActivationQuantizationHolder):
            bits = part.activation_holder_quantizer.num_bits
            layer = name.removesuffix("_activation_holder_quantizer")
            rows.append({"layer": layer, "holds": "activations", "bits": bits, "bytes": None})
    return [row for row in rows if row["holds"] == "weights" or row["bits"] > 8]


def _quantisers(quantised: nn.Module) -> Iterator[Any]:
    for part in quantised.modules():
        if isinstance(part, PytorchActivationQuantizationHolder):
            yield part.activation_holder_quantizer
        elif isinstance(part, PytorchQuantizationWrapper):
            yield from part.weights_quantizers.values()
