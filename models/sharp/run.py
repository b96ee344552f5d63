"""`enginesmith run sharp`: a Gaussian splat and a preview for each of the user's photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.inputs.images import image_files, result_stems
from enginesmith.models.pipeline.artifact import open_artifact
from enginesmith.models.sharp.conventions import POSITIONS
from enginesmith.models.sharp.kind import KIND
from enginesmith.models.sharp.photo import read_photo
from enginesmith.models.sharp.predict import gaussians
from enginesmith.models.sharp.preview import preview
from enginesmith.models.sharp.splats import in_metres, write_ply


def run_sharp(
    path: Path, inputs: Sequence[Path], folder: Path, focal_px: float | None, camera: bool
) -> list[str]:
    """Writes each photo's results into `folder`, and returns a line about each."""
    stems = result_stems(image_files(inputs))
    for file in stems:  # A run can take minutes, so no unreadable photo waits behind one.
        read_photo(file)
    lines = []
    with open_artifact(path, KIND) as model:
        for file in progress.track(stems, "Making Gaussians"):
            photo = read_photo(file, focal_px)
            outputs = gaussians(model, photo)
            height, width = photo.pixels.shape[:2]
            view = photo.focal_px, height, width
            write_ply(folder / f"{stems[file]}.ply", in_metres(outputs, *view), *view, camera)
            preview(outputs, height, width).save(folder / f"{stems[file]}_preview.png")
            depths = outputs[POSITIONS][0, :, 2]
            near, far = np.quantile(depths, [0.01, 0.99])
            lines.append(
                f"{photo.name}: {len(depths):,} Gaussians, most from {near:.3g} to {far:.3g} m; "
                f"focal length {photo.focal_px:.1f} px ({photo.focal_source})"
            )
    return lines
