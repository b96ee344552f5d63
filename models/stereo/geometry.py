"""From disparity to metres."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.ply_file import write_elements
from enginesmith.common.inputs.text_file import read_text


@dataclass(frozen=True, eq=False)
class Camera:
    matrix: np.ndarray  # (3, 3), in pixels of the source images
    baseline: float  # Metres


def read_camera(path: Path) -> Camera:
    """NVIDIA's `K.txt`: the nine entries of the matrix, then the baseline."""
    layout = "nine intrinsics on the first line and the baseline in metres on the second"
    try:
        numbers = np.array(read_text(path).split(), float)
    except ValueError as error:
        raise InputError(f"{path} must have {layout}: {error}.") from error
    if len(numbers) != 10:
        raise InputError(f"{path} holds {len(numbers)} numbers; it must have {layout}.")
    camera = Camera(numbers[:9].reshape(3, 3), float(numbers[9]))
    positive = min(camera.matrix[0, 0], camera.matrix[1, 1], camera.baseline) > 0
    if not (np.isfinite(numbers).all() and positive and camera.matrix[2].tolist() == [0, 0, 1]):
        raise InputError(
            f"{path} must hold fx 0 cx 0 fy cy 0 0 1 and a baseline, with fx, fy and the baseline "
            "above 0."
        )
    return camera


def depth_of(disparity: np.ndarray, camera: Camera) -> np.ndarray:
    """Metres along the optical axis, (H, W); infinite where the disparity is not positive."""
    with np.errstate(divide="ignore"):
        depth = camera.matrix[0, 0] * camera.baseline / np.where(disparity > 0, disparity, 0.0)
    return depth.astype(np.float32)


def write_cloud(path: Path, disparity: np.ndarray, colours: np.ndarray, camera: Camera) -> None:
    """A coloured point for each pixel that both cameras see; x right, y down, z forward."""
    depth = depth_of(disparity, camera)
    rows, columns = np.nonzero(np.isfinite(depth) & (np.arange(depth.shape[1]) >= disparity))
    rays = np.linalg.solve(camera.matrix, np.stack([columns, rows, np.ones_like(rows)]))
    fields = [*((axis, "f4") for axis in "xyz"), *((c, "u1") for c in ("red", "green", "blue"))]
    values = [*(rays * depth[rows, columns]), *colours[rows, columns].round().T]
    write_elements(path, {"vertex": np.rec.fromarrays(values, dtype=fields)})
