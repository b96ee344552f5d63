"""The SHARP reference cases; see data/README.md."""

from pathlib import Path

import numpy as np
import torch

from enginesmith.common.base.arrays import Arrays
from enginesmith.models.sharp.conventions import OUTPUTS
from enginesmith.models.sharp.metrics import errors
from enginesmith.tests.support import seeded

DATA = seeded.DATA / "sharp"
# Position and scale in per cent, rotation in degrees.
LIMITS = {"position": 0.03, "scale": 0.03, "rotation": 0.05, "colour": 1e-4, "opacity": 1e-4}


def state_dict(name: str) -> dict[str, torch.Tensor]:
    manifest = seeded.Manifest(DATA / name)
    return {key: torch.from_numpy(manifest.tensor(key)) for key in manifest.entries}


def write_checkpoint(name: str, path: Path) -> Path:
    torch.save(state_dict(name), path)
    return path


def worst_errors(name: str, outputs: Arrays) -> dict[str, float]:
    """Against what Apple's code gives for the astronaut, on the Gaussians that were stored."""
    case = np.load(DATA / name / "case.npz")
    ours = {output: outputs[output][:, case["indices"]] for output in OUTPUTS}
    found = errors({output: case[output] for output in OUTPUTS}, ours)
    return {output: float(each.max()) for output, each in found.items()}
