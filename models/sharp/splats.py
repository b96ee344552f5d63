"""The graph's Gaussians in metric space, as the `.ply` that splat viewers open."""

import math
from pathlib import Path

import numpy as np
import scipy
from numpy.lib import NumpyVersion
from scipy.spatial.transform import Rotation
from scipy.special import logit

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.inputs.ply_file import write_elements
from enginesmith.models.sharp.conventions import COLOURS, OPACITIES, POSITIONS, ROTATIONS, SCALES

_PROPERTIES = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3"
_SH_0 = math.sqrt(4 * math.pi)  # One over the constant spherical harmonic
_SURE = 1e-6  # An opacity is held this far from 0 and 1, whose logits are infinite.
# Newer SciPy checks each matrix unless told not to, which takes seconds. Older has no such word.
_UNCHECKED = {"assume_valid": True} if NumpyVersion(scipy.__version__) >= "1.17.0" else {}
_SRGB, _VERSION = 0, (1, 5, 0)


def in_metres(outputs: Arrays, focal_px: float, height: int, width: int) -> Arrays:
    """Undoes the stretch of the photo to a square of a 90 degree view."""
    stretch = np.array([width / (2 * focal_px), height / (2 * focal_px), 1])
    turned = Rotation.from_quat(outputs[ROTATIONS][0], scalar_first=True).as_matrix()
    axes = stretch[:, None] * turned * outputs[SCALES][0][:, None]
    # Of the axes and not of the covariance, whose condition number is their square.
    directions, scales, _ = np.linalg.svd(axes)
    directions[:, :, 2] *= np.sign(np.linalg.det(directions))[:, None]
    rotations = Rotation.from_matrix(directions, **_UNCHECKED).as_quat(scalar_first=True)
    moved = {POSITIONS: outputs[POSITIONS] * stretch, SCALES: scales[None]}
    return {**outputs, **moved, ROTATIONS: rotations[None]}


def srgb(linear: np.ndarray) -> np.ndarray:
    return np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)


def write_ply(
    path: Path, gaussians: Arrays, focal_px: float, height: int, width: int, camera: bool = True
) -> None:
    """With `camera`, Apple's seven small elements follow the vertices. Some readers refuse them."""
    positions = gaussians[POSITIONS][0]
    columns = np.column_stack(
        [
            positions,
            (srgb(gaussians[COLOURS][0]) - 0.5) * _SH_0,
            logit(gaussians[OPACITIES][0].astype(np.float64).clip(_SURE, 1 - _SURE)),
            np.log(gaussians[SCALES][0].clip(np.finfo(np.float32).tiny)),
            gaussians[ROTATIONS][0],
        ]
    ).astype("<f4", order="C")
    vertices = columns.view([(name, "<f4") for name in _PROPERTIES.split()])[:, 0]
    extras = {
        "extrinsic": ("f4", np.eye(4).ravel()),
        "intrinsic": ("f4", [focal_px, 0, width / 2, 0, focal_px, height / 2, 0, 0, 1]),
        "image_size": ("u4", [width, height]),
        "frame": ("i4", [1, len(positions)]),
        "disparity": ("f4", np.quantile(1 / positions[:, 2], [0.1, 0.9])),
        "color_space": ("u1", [_SRGB]),
        "version": ("u1", _VERSION),
    }
    elements = {"vertex": vertices}
    for name, (kind, values) in extras.items() if camera else ():
        elements[name] = np.array(values, kind).view([(name, kind)])
    write_elements(path, elements)
