"""Reads Apple's state dict strictly, and runs none of its code."""

import copy
import pickle
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pydantic
import safetensors.torch
import torch
from torch import Tensor

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import require_checkpoint_size
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.runners.torch_failure import explained
from enginesmith.models.sharp.conventions import CELLS, SIDE
from enginesmith.models.sharp.network.model import DEPTH_PREFIX, Sharp
from enginesmith.models.sharp.network.settings import Settings
from enginesmith.models.sharp.network.weights import Weights

_NEVER_RUN = re.compile(
    r"(depth_alignment\.scale_map_estimator\..+"
    r"|.+\.(patch|image)_encoder\.head"
    r"|.+\.decoder\.fusions\.4\.resnet1\.residual\.[13])\.(weight|bias)"
)
_PUBLISHED_VIT = (1024, 24)  # Width and depth
_UNGUESSABLE = ("vit_heads", "tap_blocks", "group_norm_groups")
_REMARKS = {"differs_from_full", "unused_alignment_base_width", "vit_unused_classes"}


def load_sharp(path: Path, config: Path | None) -> tuple[Sharp, Settings]:
    """The weights are mapped from the file, and read only when they are used."""
    stated = read_json_object(config) if config else {}
    settings = _settings(stated, config)
    left = {key: t for key, t in _state_dict(path).items() if not _NEVER_RUN.fullmatch(key)}
    try:
        _require_agreement(stated, _sizes(left), settings, path, config or path)
        model = Sharp(Weights(left), settings).eval()
    except KeyError as error:
        raise InputError(
            f"The checkpoint {path} is missing the key {error}. Is it SHARP's, and whole?"
        ) from error
    except ValueError as error:
        raise InputError(f"The checkpoint {path} cannot be used: {error}.") from error
    if left:
        more = f" and {len(left) - 4} more" if len(left) > 4 else ""
        raise InputError(
            f"The checkpoint {path} has unexpected keys, which SHARP has no use for: "
            f"{', '.join(sorted(left)[:4])}{more}."
        )
    _require_runnable(model, path)
    return model, settings


def _state_dict(path: Path) -> Mapping[str, Tensor]:
    require_checkpoint_size(path)
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a state dict of weights only, and none of its code was run."
        ) from error
    except Exception as error:  # Each reader has errors of its own for a damaged file.
        cause = str(error).partition(". ")[0] or type(error).__name__
        raise InputError(f"{path} is truncated, or is not a checkpoint: {cause}.") from error
    if not isinstance(state, Mapping) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items()
    ):
        raise InputError(f"{path} is not a state dict: a mapping of names to tensors.")
    return state


def _sizes(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Under the names that a config.json has for them."""

    def side(key: str, axis: int = 0) -> int:
        return (*state[key.replace("~", DEPTH_PREFIX)].shape, 0, 0, 0)[axis]

    blocks = (re.search(r"_encoder\.blocks\.(\d+)\.", key) for key in state)
    levels = ("_latent0.3", "_latent1.2", "0.1", "1.1", "2.1")
    width = side("~.encoder.patch_encoder.norm.weight")
    return {
        "vit_width": width,
        "vit_depth": 1 + max((int(found[1]) for found in blocks if found), default=0),
        "vit_mlp_ratio": side("~.encoder.patch_encoder.blocks.0.mlp.fc1.weight") / (width or 1),
        "encoder_widths": [side(f"~.encoder.upsample{level}.weight", 1) for level in levels],
        "depth_decoder_width": side("~.decoder.convs.1.weight"),
        "depth_head_hidden_width": side("~.head.2.weight"),
        "layers": side("~.head.4.weight"),
        "gaussians": side("~.head.4.weight") * CELLS**2,
        "gaussian_decoder_width": side("feature_model.decoder.convs.1.weight"),
        "gaussian_feature_width": side("feature_model.texture_head.3.weight"),
    } | {"image_size": SIDE, "tile_size": SIDE // 4, "patch_size": 16, "gaussian_stride": 2}


def _settings(stated: Mapping[str, Any], config: Path | None) -> Settings:
    try:
        return Settings.model_validate(stated)
    except pydantic.ValidationError as error:
        key, cause = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        raise InputError(f"In {config}, {key} cannot be {stated[str(key)]!r}. {cause}.") from error


def _require_agreement(
    stated: Mapping[str, Any], sizes: dict[str, Any], settings: Settings, path: Path, source: Path
) -> None:
    """`path` is the checkpoint, and `source` the file that `stated` is from."""
    width, depth = sizes["vit_width"], sizes["vit_depth"]
    unstated = [key for key in _UNGUESSABLE if key not in stated]
    if unstated and (width, depth) != _PUBLISHED_VIT:
        raise InputError(
            f"{path} is not of the published size, and its shapes do not give "
            f"{', '.join(unstated)}. State them in a JSON file, and pass it as --config."
        )
    for key, value in stated.items():
        if key in sizes and value != sizes[key]:
            raise InputError(
                f"{source} gives {key} as {value}, and the model has {sizes[key]}. Is the "
                "configuration that of another checkpoint?"
            )
        if key not in sizes.keys() | vars(settings).keys() | _REMARKS:
            raise InputError(f"{source} has the unknown setting {key!r}.")
    if width % settings.vit_heads or max(settings.tap_blocks[:2]) >= depth:
        raise InputError(
            f"In {source}, vit_heads ({settings.vit_heads}) must divide the width, {width}, and "
            f"tap_blocks be under the depth, {depth}."
        )


def _require_runnable(model: Sharp, path: Path) -> None:
    """On shapes alone, which takes a second where a real run takes minutes."""
    encoders = model.encoder.patch_encoder, model.encoder.image_encoder
    depths = [len(encoder.blocks) for encoder in encoders]
    if depths[0] != depths[1]:
        shorter = "patch" if depths[0] < depths[1] else "image"
        raise InputError(
            f"The checkpoint {path} is missing {shorter}_encoder.blocks.{min(depths)}."
        )
    hollow = {id(t): t.to("meta") for t in (*model.parameters(), *model.buffers())}
    try:
        with torch.device("meta"):
            copy.deepcopy(model, hollow)(torch.empty(1, 3, SIDE, SIDE), torch.empty(1))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The shapes in {path} do not fit together: {explained(error)}") from error
