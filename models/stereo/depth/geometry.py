"""From disparity to metres."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.inputs.images import whole_bytes
from enginesmith.common.inputs.ply_file import write_elements


@dataclass(frozen=True, eq=False)
class Camera:
    """A rectified pair."""

    matrix: np.ndarray  # (3, 3), the left camera's, in pixels
    baseline: float  # Metres
    offset: float = 0  # Pixels: the right principal point's column less the left one's
    size: tuple[float, float] | None = None  # The width and height that those pixels are of


def depth_of(disparity: np.ndarray, camera: Camera) -> np.ndarray:
    """Metres along the optical axis, (H, W); infinite where the two rays do not meet."""
    with np.errstate(divide="ignore"):
        shift = disparity + camera.offset
        depth = camera.matrix[0, 0] * camera.baseline / np.where(shift > 0, shift, 0.0)
    return depth.astype(np.float32)


def cloud_of(
    disparity: np.ndarray, photo: np.ndarray, camera: Camera
) -> tuple[np.ndarray, np.ndarray]:
    """For the pixels that both cameras see: (N, 3) metres right, down and forward, and RGB."""
    depth = depth_of(disparity, camera)
    rows, columns = np.nonzero(np.isfinite(depth) & (np.arange(depth.shape[1]) >= disparity))
    rays = np.linalg.solve(camera.matrix, np.stack([columns, rows, np.ones_like(rows)]))
    points = (rays * depth[rows, columns]).T.astype(np.float32, order="C")
    return points, whole_bytes(photo[rows, columns])


def write_cloud(path: Path, points: np.ndarray, colours: np.ndarray) -> None:
    fields = [*((axis, "f4") for axis in "xyz"), *((c, "u1") for c in ("red", "green", "blue"))]
    write_elements(path, {"vertex": np.rec.fromarrays([*points.T, *colours.T], dtype=fields)})
