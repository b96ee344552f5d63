"""`enginesmith run stereo`: disparity, depth and a cloud for the user's own pairs."""

import collections
from pathlib import Path

import numpy as np
from PIL import Image

from enginesmith.common.base import progress
from enginesmith.common.vision.pictures import heat_map
from enginesmith.models.pipeline.artifact import open_artifact
from enginesmith.models.stereo.depth import geometry
from enginesmith.models.stereo.depth.calibration import camera_for
from enginesmith.models.stereo.inference.evaluation import error_against, truth_files
from enginesmith.models.stereo.inference.predict import disparities, input_size
from enginesmith.models.stereo.kind import KIND
from enginesmith.models.stereo.metrics import BAD_PIXEL
from enginesmith.models.stereo.pairs import Pair, paired_files, read_pair


def run_stereo(
    path: Path,
    left: Path,
    right: Path,
    folder: Path,
    intrinsics: Path | None,
    baseline: float | None,
    truth: Path | None,
) -> list[str]:
    """Writes each pair's results into `folder`, and returns a line about each."""
    files = paired_files([left], [right])
    truths = truth_files([left for left, _ in files], truth) if truth else []
    stems = collections.Counter(file.stem for file, _ in files)
    lines = []
    with open_artifact(path, KIND) as model:
        batch = input_size(model)[0]
        for start in progress.track(range(0, len(files), batch), "Measuring disparity"):
            pairs = [read_pair(*both) for both in files[start : start + batch]]
            cameras = [camera_for(pair.left, intrinsics, baseline) for pair in pairs]
            maps = disparities(model, pairs)
            for index, (pair, disparity) in enumerate(zip(pairs, maps, strict=True), start):
                stem, camera = files[index][0].stem, cameras[index - start]
                _write(folder, stem if stems[stem] == 1 else pair.name, pair, disparity, camera)
                line = f"{pair.name}: disparity {disparity.min():.1f} to {disparity.max():.1f} px"
                lines.append(line + (_score(disparity, truths[index]) if truths else ""))
    return lines


def _write(
    folder: Path, stem: str, pair: Pair, disparity: np.ndarray, camera: geometry.Camera | None
) -> None:
    np.save(folder / f"{stem}_disparity.npy", disparity)
    Image.fromarray(disparity).save(folder / f"{stem}_disparity.pfm", "PPM")
    heat_map(disparity).save(folder / f"{stem}_disparity.png")
    if camera:
        np.save(folder / f"{stem}_depth.npy", geometry.depth_of(disparity, camera))
        cloud = geometry.cloud_of(disparity, pair.left, camera)
        geometry.write_cloud(folder / f"{stem}_cloud.ply", *cloud)


def _score(disparity: np.ndarray, path: Path) -> str:
    mean, bad = error_against(disparity, path)
    return f"; mean error {mean:.3f} px, {bad:.2f} % of pixels off by over {BAD_PIXEL:g}"
