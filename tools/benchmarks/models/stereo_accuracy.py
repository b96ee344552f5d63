"""The starter model beside OpenCV's SGBM, on the motorcycle pair and on harder forms of it."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

from enginesmith.common.base.paths import enter_users_folder
from enginesmith.models.stereo.checkpoint.load import STARTER, load_checkpoint
from enginesmith.models.stereo.metrics import accuracy
from enginesmith.models.stereo.pairs import Pair, graph_inputs, motorcycle
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row


def _views() -> Iterator[tuple[str, Pair, np.ndarray, int]]:
    """Each with its truth, and the smallest range that holds it, which SGBM is told."""
    pair, truth = motorcycle(480, 640)
    yield "as it is", pair, truth, 64
    dim = Pair("", pair.left, (pair.right / 2).round())
    yield "right camera at half the brightness", dim, truth, 64
    for shift in (64, 128):
        right = np.pad(pair.right[:, shift:], ((0, 0), (0, shift), (0, 0)), "edge")
        # The shift pushes the matches of the first columns out of the right image.
        seen = np.where(np.arange(truth.shape[1]) >= shift, truth + shift, np.inf)
        yield f"{shift} px nearer", Pair("", pair.left, right), seen, 64 + shift


def _sgbm(pair: Pair, disparities: int) -> np.ndarray:
    """Holes are filled from the farther neighbour in the row."""
    matcher = cv2.StereoSGBM.create(
        0, disparities, 5, 600, 2400, 1, 0, 10, 100, 2, cv2.STEREO_SGBM_MODE_HH
    )
    found = matcher.compute(pair.left.astype(np.uint8), pair.right.astype(np.uint8)) / 16
    sides = []
    for step in (1, -1):
        rows = found[:, ::step]
        last = np.maximum.accumulate(np.where(rows >= 0, np.arange(rows.shape[1]), 0), axis=1)
        filled = np.take_along_axis(rows, last, axis=1)[:, ::step]
        sides.append(np.where(filled >= 0, filled, np.inf))
    return np.nan_to_num(np.minimum(*sides), posinf=0)


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--checkpoint", type=Path, default=STARTER)
    enter_users_folder()
    network = load_checkpoint(str(parser.parse_args().checkpoint))[0].network
    torch.set_num_threads(1)
    for name, pair, truth, disparities in _views():
        inputs = [torch.from_numpy(array) for array in graph_inputs([pair], False).values()]
        start = time.process_time()
        with torch.no_grad():
            ours = network(*inputs, 192, 8).disparity[0, 0].numpy()
        middle = time.process_time()
        theirs = _sgbm(pair, disparities)
        ratio = (middle - start) / (time.process_time() - middle)
        row: Row = {"view": name, "CPU time, starter / SGBM": round(ratio)}
        for tool, disparity in (("starter", ours), ("SGBM", theirs)):
            row[tool] = "{:.2f} px, {:.1f} % over 2".format(*accuracy(disparity, truth))
        yield row


if __name__ == "__main__":
    measuring.show(rows())
