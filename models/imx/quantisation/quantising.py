"""Quantises with Sony's Model Compression Toolkit, for the target platform imx500 4.0."""

from collections.abc import Iterator, Mapping

import model_compression_toolkit as mct
import numpy as np
import torch
from edgemdt_tpc import get_target_platform_capabilities
from model_compression_toolkit.core.common import network_editors as editors
from torch import fx, nn

from enginesmith.common.base import progress
from enginesmith.common.base.errors import StageError
from enginesmith.models.imx.card import as_input
from enginesmith.models.imx.quantisation import tracing
from enginesmith.models.imx.quantisation.allocation import narrow_layers
from enginesmith.models.imx.quantisation.calibration import Images
from enginesmith.models.imx.quantisation.compensation import compensate
from enginesmith.models.imx.quantisation.memory import Memory

_BATCH_PIXELS = 2**20  # The toolkit holds every tensor of a batch at once.


def quantise(traced: fx.GraphModule, images: Images, memory: Memory, gptq_steps: int) -> nn.Module:
    """Weights have 8 bits if they fit. Otherwise a search gives each layer 8, 4 or 2."""
    count = -(-images.calibration[:, 0].size // _BATCH_PIXELS)
    batches = np.array_split(images.calibration, min(count, len(images.calibration)))

    def calibration() -> Iterator[list[np.ndarray]]:
        return ([as_input(batch)] for batch in batches)

    narrow = {}
    if not memory.fits_at_8_bits:
        narrow = narrow_layers(traced, images.calibration, memory.kernel_budget)
    settings = {
        "core_config": _core_config(traced, narrow),
        "target_platform_capabilities": get_target_platform_capabilities("4.0", "imx500"),
    }
    epochs = -(-gptq_steps // len(batches))
    title = "Quantising, with GPTQ" if epochs else "Quantising"
    try:
        with (
            progress.task(title, epochs * len(batches) or None) as advance,
            torch.random.fork_rng([]),
        ):
            torch.manual_seed(0)
            if epochs:
                training = mct.gptq.get_pytorch_gptq_config(
                    n_epochs=epochs,
                    log_function=lambda *_: advance(),
                    use_hessian_based_weights=False,
                    use_hessian_sample_attention=False,
                )
                return mct.gptq.pytorch_gradient_post_training_quantization(
                    traced, calibration, gptq_config=training, **settings
                )[0].eval()
            quantised, _ = mct.ptq.pytorch_post_training_quantization(
                traced, calibration, **settings
            )
    except MemoryError:
        raise
    except Exception as error:  # The toolkit raises plain Exception.
        cause = " ".join(str(error).split())[:400] or type(error).__name__
        raise StageError(f"Model Compression Toolkit cannot quantise the model: {cause}") from error
    compensate(quantised.eval(), images.varied)
    return quantised


def _core_config(traced: fx.GraphModule, narrow: Mapping[str, int]) -> mct.core.CoreConfig:
    widths = mct.core.BitWidthConfig()
    for name in [*tracing.coordinate_nodes(traced), *tracing.logit_nodes(traced)]:
        widths.set_manual_activation_bit_width(editors.NodeNameFilter(name), 16)
    for name, bits in narrow.items():  # A layer is renamed when its norm is folded into it.
        layer = editors.NodeNameFilter(name) | editors.NodeNameFilter(f"{name}_bn")
        widths.set_manual_weights_bit_width(layer, bits, "weight")
    # A level on which calibration saw no object would otherwise never report one. The sensor's
    # bytes are the input's steps, so its range is 0..1 however dark the calibration photos are.
    whole_range = editors.ChangeFinalActivationQuantConfigAttr(
        activation_quantization_params={"threshold": 1.0, "is_signed": False}
    )
    (picture,) = traced.graph.find_nodes(op="placeholder")
    rules = [
        editors.EditRule(editors.NodeNameFilter(name), whole_range)
        for name in [picture.name, *tracing.chance_nodes(traced)]
    ]
    return mct.core.CoreConfig(
        quantization_config=mct.core.QuantizationConfig(
            concat_threshold_update=True, linear_collapsing=not narrow
        ),
        bit_width_config=widths,
        debug_config=mct.core.DebugConfig(network_editor=rules),
    )
