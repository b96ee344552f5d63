"""enginesmith's own checkpoint: `NAME.safetensors`, and its description in `NAME.json`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.staging import staged
from enginesmith.common.inputs.json_file import read_json_object, require_format
from enginesmith.models.stereo.network import structure
from enginesmith.models.stereo.network.model import StereoNetwork

_FORMAT, _VERSION = "enginesmith.stereo", 1


@dataclass(frozen=True)
class Checkpoint:
    """A network in evaluation mode, and the settings that are passed on to the YAML file."""

    network: StereoNetwork
    settings: dict[str, Any]


def save_checkpoint(checkpoint: Checkpoint, weights: Path) -> None:
    """Writes the file `weights` and the description beside it."""
    description = {
        "format": _FORMAT,
        "version": _VERSION,
        "settings": checkpoint.settings,
        "structure": structure.describe(checkpoint.network),
    }
    tensors = {
        name: tensor.cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in checkpoint.network.state_dict().items()
    }
    names = [weights.name, weights.with_suffix(".json").name]
    with staged(weights.parent) as staging:
        (staging.folder / names[0]).write_bytes(safetensors.torch.save(tensors))
        (staging.folder / names[1]).write_text(json.dumps(description) + "\n", encoding="utf-8")
        staging.publish(names)


def read_stored(weights: Path) -> Checkpoint:
    """Reads what `save_checkpoint` wrote."""
    try:
        tensors = safetensors.torch.load_file(weights)
    except safetensors.SafetensorError as error:
        raise InputError(
            f"{weights} is truncated or is not a safetensors file ({error}). Download it again."
        ) from error
    path = weights.with_suffix(".json")
    if not path.exists():
        raise InputError(f"{weights} needs the description that was saved beside it, {path.name}.")
    description = read_json_object(path)
    require_format(description, path, _FORMAT, _VERSION)
    try:
        # On the meta device, sizes that the weights do not bear out allocate nothing.
        with torch.device("meta"):
            network = structure.build(description["structure"])
        if not isinstance(network, StereoNetwork):
            raise ValueError("the outermost block is not a StereoNetwork")
        network.load_state_dict(tensors, assign=True)
        return Checkpoint(network.float().eval(), dict(description["settings"]))
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:500]
        raise InputError(f"{path} does not describe the network in {weights}: {cause}") from error
