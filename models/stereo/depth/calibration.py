"""The camera that took a photo, from what the user gives: checked, and at the photo's size."""

import math
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from enginesmith.common.base.errors import InputError
from enginesmith.models.stereo.depth.calibration_files import read_camera
from enginesmith.models.stereo.depth.geometry import Camera

Intrinsics = str | os.PathLike[str] | ArrayLike
_LONGEST_BASELINE = 3  # Metres. A lorry is narrower, and an endoscope's lenses are 4 mm apart.
_ROUNDING = 0.01  # By which a photo's two sides may be scaled differently, besides one pixel


def camera_for(
    photo: np.ndarray, intrinsics: Intrinsics | None, baseline: float | None
) -> Camera | None:
    """`photo` is the left one, (H, W, 3). A `baseline` in metres overrides a file's."""
    if intrinsics is None:
        if baseline is not None:
            raise InputError("A baseline gives depth only together with the intrinsics.")
        return None
    is_file = isinstance(intrinsics, str | os.PathLike)
    try:
        if isinstance(intrinsics, str | os.PathLike):
            camera = read_camera(Path(intrinsics), is_grey=not np.ptp(photo, axis=2).any())
        else:
            camera = Camera(np.asarray(intrinsics, float).reshape(3, 3), 0)
        camera = camera if baseline is None else replace(camera, baseline=float(baseline))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The intrinsics are a file or a 3x3 matrix, and the baseline a number: {error}."
        ) from error
    source = str(intrinsics) if is_file else "The calibration"
    _require_plausible(camera, source)
    return _fitted(camera, photo.shape[1], photo.shape[0], source)


def _require_plausible(camera: Camera, source: str) -> None:
    matrix, baseline = camera.matrix, camera.baseline
    is_finite = np.isfinite([*matrix.flat, baseline, camera.offset]).all()
    if not (is_finite and min(matrix.diagonal()) > 0 and matrix[2].tolist() == [0, 0, 1]):
        raise InputError(
            f"{source} must hold fx 0 cx 0 fy cy 0 0 1 and a baseline, with fx, fy and the "
            "baseline above 0."
        )
    if baseline == 0:
        raise InputError(
            f"{source} has no baseline above 0. Of ROS's two files, give the right camera's. Or "
            "give --baseline, in metres."
        )
    if baseline < 0:
        raise InputError(
            f"{source} has a baseline of {baseline:g}, not above 0: are left and right swapped?"
        )
    if baseline > _LONGEST_BASELINE:
        raise InputError(
            f"{source} has a baseline of {baseline:g}, which looks like millimetres. Give it in "
            f"metres, at most {_LONGEST_BASELINE}, as in --baseline {baseline / 1000:g}."
        )


def _fitted(camera: Camera, width: int, height: int, source: str) -> Camera:
    stated = camera.size or (width, height)
    x, y = camera.matrix[:2, 2]
    if not (0 < x < stated[0] and 0 < y < stated[1]):
        raise InputError(
            f"{source} has its principal point at ({x:g}, {y:g}), outside the image of "
            f"{stated[0]:g}x{stated[1]:g}. Give the intrinsics of photos of that size."
        )
    across, down = width / stated[0], height / stated[1]
    if not math.isclose(across, down, rel_tol=_ROUNDING + 1 / min(width, height)):
        raise InputError(
            f"{source} is for images of {stated[0]:g}x{stated[1]:g}, and the photos are "
            f"{width}x{height}. They may be cropped or stretched, so give their own intrinsics."
        )
    # The corner of the image stays in place, and it is half a pixel from the first pixel's centre.
    scaling = np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])
    return Camera(scaling @ camera.matrix, camera.baseline, camera.offset * across, (width, height))
