"""The true objects of each image, from COCO's JSON or YOLO's labels, in COCO's terms."""

import collections
import functools
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Data
from enginesmith.common.evaluation.classes import class_numbers, spelled
from enginesmith.common.inputs.images import image_files
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.inputs.text_file import read_lines
from enginesmith.common.inputs.yolo.dataset import Dataset, portable

Annotation = dict[str, Any]  # Its `category_id` is the model's number.
_BODY = 0.53  # Of its box. YOLO's labels state no area, and Ultralytics takes this for a pose's.
_OVERHANG = 0.01  # Of the image, by which a rounded label may leave it


@dataclass(frozen=True)
class Annotated:
    images: dict[Path, Callable[[int, int], list[Annotation]]]  # Given the height and the width
    fields: set[str]  # Those that every object has


def read_annotations(data: Data, labels: Sequence[str]) -> Annotated:
    """All are checked now, so that a fault does not end a long run."""
    suffix = data.path.suffix.lower()
    if suffix == ".json":
        try:
            found = _coco(data, labels)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{data.path} is not in COCO's format: {error!r}.") from error
    elif suffix in (".yaml", ".yml"):
        found = _yolo(Dataset(data.path), labels)
    else:
        raise InputError(f"For a detector --data is COCO's .json or YOLO's .yaml, not {data.path}.")
    if not found.fields:
        raise InputError(f"The labels of {data.path} match no image: none has an object.")
    return found


def _coco(data: Data, labels: Sequence[str]) -> Annotated:
    content = read_json_object(data.path)
    listed, objects = {image["id"]: image for image in content["images"]}, content["annotations"]
    names = {category["id"]: str(category["name"]) for category in content["categories"]}
    numbers = class_numbers({names[each["category_id"]] for each in objects}, labels, data.path)
    own: dict[Any, list[Annotation]] = collections.defaultdict(list)
    for each in objects:
        if each["image_id"] not in listed:
            raise InputError(f"In {data.path}, labels match no image: id {each['image_id']!r}.")
        left, top, width, height = map(float, each["bbox"])
        given = {key: each[key] for key in ("segmentation", "keypoints", "area") if each.get(key)}
        own[each["image_id"]].append(
            {"category_id": numbers[names[each["category_id"]]], "bbox": [left, top, width, height]}
            | {"area": width * height, "iscrowd": int(each.get("iscrowd", 0)), **given}
        )

    def of(key: Any, height: int, width: int) -> list[Annotation]:
        stated = listed[key].get("width") or width, listed[key].get("height") or height
        if stated != (width, height):
            raise InputError(
                f"{data.path} has labels for {listed[key]['file_name']} at {stated[0]}x{stated[1]}"
                f", and upright it is {width}x{height}."
            )
        return own[key]

    files = _coco_images(data, [portable(image["file_name"]) for image in listed.values()])
    images = {file: functools.partial(of, key) for file, key in zip(files, listed, strict=True)}
    return Annotated(dict(images), _common(own.values()))


def _coco_images(data: Data, names: Sequence[str]) -> list[Path]:
    """They lie beside the file, or as COCO's own do for `annotations/instances_val2017.json`."""
    here, split = data.path.absolute().parent, data.path.stem.rpartition("_")[2]
    parts = split, f"images/{split}", "images", ""
    usual = [top / part for top in (here, here.parent) for part in parts]
    folders = [data.images] if data.images else usual
    folder = max(folders, key=lambda folder: sum((folder / name).is_file() for name in names[:8]))
    if lost := next((name for name in names if not (folder / name).is_file()), None):
        raise InputError(
            f"In {data.path}, labels match no image: {folder / lost} does not exist. --images "
            "names the images' folder."
        )
    return [folder / name for name in names]


def _yolo(dataset: Dataset, labels: Sequence[str]) -> Annotated:
    for number, name in dataset.names.items() if labels else ():
        if not 0 <= number < len(labels) or spelled(name) != spelled(labels[number]):
            raise InputError(
                f"Class {number} of {dataset.file} is {name!r}, and the model's classes are "
                f"{reprlib.repr(dict(enumerate(labels)))}."
            )
    judged = dataset.images(["val", "test"])
    files = {image: _labels_of(image.parent) / f"{image.stem}.txt" for image in judged}
    for folder in {image.parent for image in files}:
        stems = {image.stem for image in image_files([folder])} | {"classes"}  # labelImg's list
        texts = (p for p in _labels_of(folder).glob("[!.]*") if p.suffix.lower() == ".txt")
        for text in sorted(texts) if _labels_of(folder) != folder else ():
            if text.stem not in stems:
                raise InputError(f"The labels {text} match no image in {folder}.")
    read = functools.partial(_yolo_objects, len(labels), dataset.keypoint_shape)
    images = {image: functools.partial(read, file) for image, file in files.items()}
    return Annotated(dict(images), _common(objects(1, 1) for objects in images.values()))


def _labels_of(folder: Path) -> Path:
    """The last `images` of the path becomes `labels`."""
    head, found, tail = f"{folder.absolute()}/".rpartition("/images/")
    return Path(head + "/labels", tail) if found else folder


def _yolo_objects(
    classes: int, pose: tuple[int, int] | None, file: Path, height: int, width: int
) -> list[Annotation]:
    """A line is a class and a box, a polygon, or a box and keypoints. No file means no objects."""
    file = next(filter(Path.is_file, (file, file.with_suffix(".TXT"))), file)
    found = []
    for line in dict.fromkeys(read_lines(file)) if file.is_file() else ():
        try:
            number, *values = map(float, line.split())
            if not number.is_integer() or number < 0 or 0 < classes <= number:
                raise ValueError(f"the model has no class {number:g}")
            shape = _shape(values, pose, (width, height))
            found.append({"category_id": int(number), "iscrowd": 0} | shape)
        except ValueError as error:
            raise InputError(f"In {file}, {line[:60]!r} is no label: {error}.") from error
    return found


def _shape(values: list[float], pose: tuple[int, int] | None, size: tuple[int, int]) -> Annotation:
    is_polygon = not pose and len(values) > 4
    places = np.array(values if is_polygon else values[:4])
    if len(places) < 4 or len(places) % 2 or (pose and len(values) != 4 + pose[0] * pose[1]):
        raise ValueError(f"it has {len(values)} numbers after the class")
    if not (np.abs(places - 0.5) <= 0.5 + _OVERHANG).all():
        raise ValueError("places are shares of the image, from 0 to 1")
    points = places.reshape(-1, 2) * size
    sides = np.ptp(points, 0) if is_polygon else points[1]
    corner = points.min(0) if is_polygon else points[0] - sides / 2
    shape = {"bbox": [*corner, *sides], "area": sides.prod() * (_BODY if pose else 1)}
    if pose:
        keypoints = np.reshape(values[4:], pose)
        seen = keypoints[:, 2] if pose[1] > 2 else (keypoints >= 0).all(axis=1)
        shape["keypoints"] = np.column_stack([keypoints[:, :2] * size, seen]).ravel().tolist()
    return shape | ({"segmentation": [points.ravel().tolist()]} if is_polygon else {})


def _common(images: Any) -> set[str]:
    kinds = {frozenset(each) for objects in images for each in objects if not each["iscrowd"]}
    return set(frozenset.intersection(*kinds)) if kinds else set()
