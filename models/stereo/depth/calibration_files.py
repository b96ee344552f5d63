"""Reads a rectified pair's calibration as NVIDIA, ROS, KITTI, Middlebury and OpenCV write it.

All but the first are names, each followed by its numbers, in YAML, XML, JSON, INI or a form of
their own. OpenCV's YAML is not one that a YAML library reads, so one scanner serves for all.
"""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.text_file import read_text
from enginesmith.models.stereo.depth.geometry import Camera

_MARKUP = re.compile(r"(?m)#.*|^%.*|!!\S+|</\w+>|<\?.*?>|type_id\W+opencv-matrix")
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)")
_MATRIX_HEADER = re.compile(r"\b(rows|cols|dt)\b\W+\w+|\bdata\b")
_DECIMAL_COMMA = re.compile(r"(?m)(?:^|[ \t;=\[])(-?\d+,\d+(?:e[-+]?\d+)?)(?=[ \t;]|$)")
_OTHER_UNIT = re.compile(r"(?<![\w.])[\d.]+ *[cm]m\b")
_KITTI_COLOUR = (("p_rect_02", "p_rect_03"), ("p2", "p3"))
_KITTI_GREY = (("p_rect_00", "p_rect_01"), ("p0", "p1"))
_OPENCV = (("p1", "p2"), ("pl", "pr"), ("p_left", "p_right"), ("left.p", "right.p"))
_ROS = ("projection_matrix", "projection", "p")
_SIZES = (
    *(("image_width", "image_height"), ("width", "height"), ("camera.width", "camera.height")),
    *(("s_rect_02",), ("s_rect_00",), ("imagesize",), ("image_size",), ("size",)),
)
_Entries = Mapping[str, Sequence[Sequence[float]]]  # A name, to the numbers after each use of it


def read_camera(path: Path, is_grey: bool = False) -> Camera:
    """The baseline is 0 if the file has none. KITTI's have a grey pair and a colour pair."""
    text = _MARKUP.sub(" ", read_text(path).lower().replace("\N{MINUS SIGN}", "-"))
    if comma := _DECIMAL_COMMA.search(text):
        raise InputError(f"{path} has {comma[1]}, with a decimal comma. Write it with a point.")
    if length := _OTHER_UNIT.search(text):
        raise InputError(f"{path} has {length[0]}. Write a baseline in metres, with no unit.")
    try:
        return _camera(_entries(text), is_grey)
    except ValueError as error:
        raise InputError(f"{path} {error}.") from error


def _entries(text: str) -> _Entries:
    """Numbers that follow no name are under the empty one."""
    entries: dict[str, list[list[float]]] = collections.defaultdict(list, {"": [[]]})
    numbers = entries[""][0]
    for word in re.findall(r"[^\s,;:=\[\](){}<>\"'|]+", _MATRIX_HEADER.sub(" ", text)):
        if _NUMBER.fullmatch(word):
            numbers.append(float(word))
        elif word.strip("-"):  # A dash begins an item of a YAML list.
            entries[word].append(numbers := [])
    return {name: given for name, uses in entries.items() if (given := [u for u in uses if u])}


def _camera(entries: _Entries, is_grey: bool) -> Camera:
    def matrix(name: str, *shape: int, use: int = 0) -> np.ndarray:
        if (count := len(numbers := entries[name][use])) != (needed := np.prod(shape)):
            raise ValueError(f"has {count} numbers for {name}, which takes {needed}")
        return np.reshape(numbers, shape)

    sides = ([n for name in names for n in entries.get(name, [[]])[0]] for names in _SIZES)
    size = next(((found[0], found[1]) for found in sides if len(found) == 2), None)
    if "cam0" in entries:  # Middlebury's, whose baseline is in millimetres
        left = matrix("cam0", 3, 3)
        right = matrix("cam1", 3, 3) if "cam1" in entries else left
        offset = matrix("doffs", 1)[0] if "doffs" in entries else right[0, 2] - left[0, 2]
        baseline = matrix("baseline", 1)[0] / 1000 if "baseline" in entries else 0
        return Camera(left, baseline, offset, size)
    for first, second in (*_KITTI_GREY * is_grey, *_KITTI_COLOUR, *_KITTI_GREY, *_OPENCV):
        if first in entries and second in entries:
            return _of_projections(matrix(first, 3, 4), matrix(second, 3, 4), size)
    if name := next((name for name in _ROS if name in entries), ""):
        # ROS has a file for each camera. Only the right one's holds the baseline.
        found = [matrix(name, 3, 4, use=use) for use in range(len(entries[name]))]
        right = min(found, key=lambda projection: projection[0, 3])
        left = next((p for p in found if not p[0, 3]), right * [1, 1, 1, 0])
        return _of_projections(left, right, size)
    if "q" in entries:  # OpenCV's matrix from disparity to depth
        (*_, x), (*_, y), (*_, focal), (*_, inverse, offset) = matrix("q", 4, 4)
        left = np.array([[focal, 0, -x], [0, focal, -y], [0, 0, 1]])
        return Camera(left, inverse and 1 / inverse, inverse and offset / inverse, size)
    return _of_plain_numbers(entries)


def _of_projections(
    left: np.ndarray, right: np.ndarray, size: tuple[float, float] | None
) -> Camera:
    """Each is (3, 4): the rectified camera's matrix, and its place times the focal length."""
    across, down = (left - right)[:2, 3]
    if abs(down) > abs(across):
        raise ValueError("is of two cameras above each other; they have to be side by side")
    focal = left[0, 0]
    return Camera(left[:, :3], focal and across / focal, right[0, 2] - left[0, 2], size)


def _of_plain_numbers(entries: _Entries) -> Camera:
    """NVIDIA's `K.txt`: the nine entries of the matrix, then the baseline."""
    if entries.keys() & {"m1", "k1", "d1", "cameramatrix1", "camera_matrix", "k_02", "t"}:
        raise ValueError(
            "describes cameras that are not rectified. Rectify the photos, and give the file with "
            "the P1 and P2, or the Q, of OpenCV's stereoRectify"
        )
    numbers = [n for uses in entries.values() for use in uses for n in use]
    if len(numbers) not in (9, 10):
        raise ValueError(
            f"holds {len(numbers)} numbers; it must have nine intrinsics on the first line and the "
            "baseline in metres on the second, or be a calibration as ROS, KITTI, Middlebury or "
            "OpenCV write it"
        )
    is_matrix_last = len(next(iter(entries.values()))[0]) == 1  # As in "baseline: 0.1, K: ..."
    numbers = [*numbers[1:], numbers[0]] if is_matrix_last else numbers
    return Camera(np.reshape(numbers[:9], (3, 3)), sum(numbers[9:]))
