"""Fast-FoundationStereo as a recipe."""

import functools
from collections.abc import Sequence

import torch
import yaml
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.camera_model import Tensors, with_camera
from enginesmith.common.export.recipe import BuiltIn, Recipe
from enginesmith.common.runners.torch_failure import explained
from enginesmith.common.vision.preprocessing import Placement
from enginesmith.models.stereo.bundled import bundled_samples, samples_of
from enginesmith.models.stereo.checkpoint.load import STARTER, load_checkpoint
from enginesmith.models.stereo.conventions import OUTPUT
from enginesmith.models.stereo.isaac_ros import isaac_ros_lines
from enginesmith.models.stereo.metrics import (
    ADDED_ERROR,
    FP16_METRICS,
    ONNX_METRICS,
    QUANTIZED_METRICS,
    at_scale,
)
from enginesmith.models.stereo.network.model import StereoNetwork, normalized
from enginesmith.models.stereo.network.transformer import TooDeepError
from enginesmith.models.stereo.normalizing import measure_normalize
from enginesmith.models.stereo.pairs import Pair, preprocessing
from enginesmith.models.stereo.settings import StereoSettings

OPSET = 17  # As NVIDIA's script writes, which JetPack's TensorRT reads.
MIN_FP16_SHARE = 0.9
# Half precision has steps of 1/8 px above 128. A sample of near objects would show that, but the
# user's samples may have none.
_PIXEL_ARITHMETIC = ("first_guess", "lookup.positions", "correct", "full_size")
_STARTER_NOTE = (
    "These are the starter weights: a thin network, trained on procedural scenes only. NVIDIA's "
    "trained weights are the accurate choice; download model_best_bp2_serialize.pth from "
    "github.com/NVlabs/Fast-FoundationStereo, mind its licence, and pass it as --checkpoint."
)


class Deployed(nn.Module):
    """The network at fixed settings, with the graph's input names."""

    def __init__(self, network: StereoNetwork, settings: StereoSettings) -> None:
        super().__init__()
        self.network = network
        self.settings = settings

    def forward(self, left_image: Tensor, right_image: Tensor) -> Tensor:
        """Two images (B, 3, H, W) to the left one's disparity (B, 1, H, W), in pixels."""
        if self.settings.uint8:
            left_image, right_image = normalized(left_image), normalized(right_image)
        max_disp, iterations = self.settings.max_disp, self.settings.iterations
        return self.network(left_image, right_image, max_disp, iterations).disparity


def stereo_recipe(
    checkpoint: str | None = None,
    settings: StereoSettings | None = None,
    pairs: Sequence[Pair] = (),
    calibrates: bool = False,
) -> Recipe:
    """With no checkpoint, the starter. With no pairs, bundled ones; more if it `calibrates`."""
    settings = settings or StereoSettings()
    loaded, origin = load_checkpoint(str(STARTER) if checkpoint is None else checkpoint)
    volume = loaded.network.volume
    _require_runnable(loaded.network, settings)
    if settings.normalize is not None:
        volume.normalize, source = settings.normalize, "as asked by --normalize"
    elif "normalize" in loaded.settings or checkpoint is None:
        source = "as the checkpoint says"
    else:
        source = f"as measured: {measure_normalize(loaded.network)}"
    notes = [f"normalize is {str(volume.normalize).lower()}, {source}."]

    size = settings.height, settings.width
    samples = samples_of(pairs, settings) if pairs else bundled_samples(settings, calibrates)
    has_truth = any(sample.labels is not None for sample in samples)
    quantized = [*QUANTIZED_METRICS, ADDED_ERROR] if has_truth else QUANTIZED_METRICS
    stated = loaded.settings | {"max_disp": settings.max_disp, "valid_iters": settings.iterations}
    stated |= {"normalize": volume.normalize, "image_size": list(size)}
    how = preprocessing(*size)
    scale = float(how.placement(*settings.size).scale[0])
    recipe = Recipe(
        name="stereo",
        kind=BuiltIn("stereo", {"scale": scale}),
        instructions=functools.partial(isaac_ros_lines, settings),
        module=Deployed(loaded.network, settings),
        samples=samples,
        outputs=[OUTPUT],
        onnx_metrics=at_scale(scale, ONNX_METRICS),
        fp16_metrics=at_scale(scale, FP16_METRICS),
        quantized_metrics=at_scale(scale, quantized),
        keep_fp32=(*_PIXEL_ARITHMETIC, "moments"),
        min_fp16_share=MIN_FP16_SHARE,
        opset=OPSET,
        origin=origin,
        notes=[_STARTER_NOTE, *notes] if checkpoint is None else notes,
        side_files={".yaml": yaml.safe_dump(stated, encoding="utf-8", default_flow_style=None)},
    )
    return with_camera(recipe, settings.camera, how, _in_frame) if settings.camera else recipe


def _in_frame(results: Tensors, at: Placement) -> Tensors:
    disparity = results[OUTPUT][:, :, : at.rows, : at.columns]
    if (at.rows, at.columns) != at.photo:
        disparity = nn.functional.interpolate(
            disparity * float(at.scale[0]), at.photo, mode="bilinear"
        )
    return {OUTPUT: disparity}


def _require_runnable(network: StereoNetwork, settings: StereoSettings) -> None:
    """A tiny image finds a range that the network cannot do, or blocks that do not fit."""
    tiny = torch.zeros(1, 3, 64, 64)
    try:
        with torch.no_grad():
            network(tiny, tiny, settings.max_disp, 1)
    except TooDeepError as error:
        raise InputError(
            f"--max_disp is {settings.max_disp}, and this model can do at most "
            f"{settings.max_disp * error.rows // error.depth // 32 * 32}: its table of disparity "
            f"codes has {error.rows} rows."
        ) from error
    except Exception as error:  # Whatever a malformed structure makes PyTorch raise
        raise InputError(
            f"The checkpoint's blocks do not fit together: {explained(error)}"
        ) from error
