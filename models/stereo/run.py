"""`enginesmith run stereo`: disparity, depth and a cloud for the user's own pairs."""

import collections
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files, resized
from enginesmith.common.report.pictures import heat_map
from enginesmith.models.pipeline.artifact import Artifact, open_artifact
from enginesmith.models.stereo import disparity_files, geometry
from enginesmith.models.stereo.conventions import INPUTS, OUTPUT
from enginesmith.models.stereo.metrics import BAD_PIXEL, accuracy
from enginesmith.models.stereo.pairs import Pair, graph_inputs, paired_files, partners, read_pair


def run_stereo(
    path: Path, left: Path, right: Path, folder: Path, intrinsics: Path | None, truth: Path | None
) -> list[str]:
    """Writes each pair's results into `folder`, and returns a line about each."""
    files = paired_files([left], [right])
    camera = geometry.read_camera(intrinsics) if intrinsics else None
    truths = image_files([truth], disparity_files.TRUTH_SUFFIXES) if truth else []
    if truth and len(truths) != len(files):
        raise InputError(f"There are {len(files)} pairs and {len(truths)} true disparities.")
    truths = truths and partners([left for left, _ in files], truths, "true disparity", True)
    stems = collections.Counter(file.stem for file, _ in files)
    lines = []
    with open_artifact(path, [OUTPUT]) as artifact:
        batch = artifact.image_shape(INPUTS, "stereo")[0]
        for start in progress.track(range(0, len(files), batch), "Measuring disparity"):
            pairs = [read_pair(*both) for both in files[start : start + batch]]
            maps = disparities(artifact, pairs)
            for index, (pair, disparity) in enumerate(zip(pairs, maps, strict=True), start):
                stem = files[index][0].stem
                _write(folder, stem if stems[stem] == 1 else pair.name, pair, disparity, camera)
                line = f"{pair.name}: disparity {disparity.min():.1f} to {disparity.max():.1f} px"
                lines.append(line + (_score(disparity, truths[index]) if truths else ""))
    return lines


def disparities(artifact: Artifact, pairs: Sequence[Pair]) -> list[np.ndarray]:
    """Each pair's (H, W) disparity, at its own size and in its own pixels.

    A pair that fits the graph is padded, which keeps its detail and its disparity range. A larger
    one is shrunk to fit first.
    """
    batch, _, height, width = artifact.image_shape(INPUTS, "stereo")
    fitted, sizes = [], []
    for pair in pairs:
        rows, columns = pair.left.shape[:2]
        scale = min(height / rows, width / columns, 1)
        size = max(round(rows * scale), 1), max(round(columns * scale), 1)
        small, margins = pair.resized(*size), ((0, height - size[0]), (0, width - size[1]), (0, 0))
        fitted.append(
            Pair(pair.name, *(np.pad(i, margins, "edge") for i in (small.left, small.right)))
        )
        sizes.append(size)
    fitted += fitted[-1:] * (batch - len(fitted))
    as_bytes = artifact.inputs[INPUTS[0]].dtype == np.uint8
    results = artifact.results(graph_inputs(fitted, as_bytes), [OUTPUT])
    return [
        resized(result[0, :rows, :columns].astype(np.float32), *pair.left.shape[:2])
        * np.float32(pair.left.shape[1] / columns)
        for pair, (rows, columns), result in zip(pairs, sizes, results[OUTPUT], strict=False)
    ]


def _write(
    folder: Path, stem: str, pair: Pair, disparity: np.ndarray, camera: geometry.Camera | None
) -> None:
    np.save(folder / f"{stem}_disparity.npy", disparity)
    disparity_files.write_pfm(folder / f"{stem}_disparity.pfm", disparity)
    heat_map(disparity).save(folder / f"{stem}_disparity.png")
    if camera:
        np.save(folder / f"{stem}_depth.npy", geometry.depth_of(disparity, camera))
        geometry.write_cloud(folder / f"{stem}_cloud.ply", disparity, pair.left, camera)


def _score(disparity: np.ndarray, path: Path) -> str:
    truth = disparity_files.read_truth(path)
    if truth.shape != disparity.shape:
        raise InputError(f"{path} has shape {truth.shape}, and its images have {disparity.shape}.")
    mean, bad = accuracy(disparity, truth)
    return f"; mean error {mean:.3f} px, {bad:.2f} % of pixels off by over {BAD_PIXEL:g}"
