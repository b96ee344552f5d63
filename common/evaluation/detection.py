"""Mean average precision, by COCO's own evaluation.

Each image is matched as it comes, and only twelve bytes are kept of a detection.
"""

import collections
import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from pycocotools import mask as run_lengths
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, Data, Finder
from enginesmith.common.evaluation.annotations import Annotation, read_annotations
from enginesmith.common.inputs.images import read_bytes
from enginesmith.common.vision.objects import Objects

_ANY_AREA, _ANY_NUMBER = [0, 1e18], 2**31
_THRESHOLDS = 10  # Of IoU, from 0.5 to 0.95
# A detection's score, and a bit for each threshold at which it is matched, and is ignored
_RECORD = np.dtype([("score", "f8"), ("matched", "u1", 2), ("ignored", "u1", 2)])


def detection_accuracy(find: Finder, labels: Sequence[str], data: Data) -> Accuracy:
    """Masks and keypoints are judged too, if both the model and the labels have them."""
    truths = read_annotations(data, labels)
    tallies: dict[str, _Tally] = {}
    for file in progress.track(truths.images, "Detecting"):
        pixels = read_bytes(file)
        size, found = pixels.shape[:2], find(pixels)
        assert isinstance(found, Objects)
        wanted = truths.images[file](*size)
        boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])
        kinds: dict[str, tuple[str, str, Sequence[Any]]] = {"map": ("bbox", "bbox", boxes.tolist())}
        if found.prototypes is not None and "segmentation" in truths.fields:
            masks = (found.mask(row, *size).view(np.uint8) for row in range(len(found)))
            kinds["mask_map"] = "segm", "segmentation", list(map(run_lengths.encode, masks))
        if found.keypoints is not None and "keypoints" in truths.fields:
            kinds["keypoint_map"] = "keypoints", "keypoints", _keypoints(found.keypoints, wanted)
        for name, (kind, field, shapes) in kinds.items():
            results = [
                {"category_id": int(label), "score": float(score), field: shape, "area": 1}
                for label, score, shape in zip(found.labels, found.scores, shapes, strict=True)
            ]
            tallies.setdefault(name, _Tally(kind)).add(wanted, results, size)
    precisions = {name: tally.precisions() for name, tally in tallies.items()}
    values = {name: float(each.mean()) for name, each in precisions.items()}
    return Accuracy.on(list(truths.images), values | {"map50": float(precisions["map"][0].mean())})


def _keypoints(points: np.ndarray, wanted: Sequence[Annotation]) -> list[list[float]]:
    if wanted and (count := len(wanted[0].get("keypoints", ())) // 3) not in (0, points.shape[1]):
        raise InputError(f"The labels have {count} keypoints, and the model has {points.shape[1]}.")
    return [np.pad(each[:, :2], ((0, 0), (0, 1))).ravel().tolist() for each in points]


class _Tally:
    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._records: dict[int, bytearray] = collections.defaultdict(bytearray)  # By class
        self._objects: collections.Counter[int] = collections.Counter()

    def add(self, wanted: list[Annotation], found: list[Annotation], size: Sequence[int]) -> None:
        if self._kind != "bbox":  # A crowd may lack them.
            field = "segmentation" if self._kind == "segm" else "keypoints"
            wanted = [each for each in wanted if field in each]
        with contextlib.redirect_stdout(io.StringIO()):
            run = self._evaluation(wanted, found, size)
            run.params.catIds = sorted({each["category_id"] for each in (*wanted, *found)})
            points = next((len(each.get("keypoints", ())) // 3 for each in wanted), 0)
            if self._kind == "keypoints" and points not in (0, len(run.params.kpt_oks_sigmas)):
                run.params.kpt_oks_sigmas = np.full(points, 1 / points)  # As Ultralytics has it
            run.evaluate()
        for each in filter(None, run.evalImgs):
            records = np.zeros(len(each["dtScores"]), _RECORD)
            records["score"] = each["dtScores"]
            for name, key in (("matched", "dtMatches"), ("ignored", "dtIgnore")):
                records[name] = np.packbits(each[key].T > 0, axis=1)
            self._records[each["category_id"]] += records.tobytes()
            self._objects[each["category_id"]] += int(np.sum(each["gtIgnore"] == 0))

    def precisions(self) -> np.ndarray:
        """(thresholds, recalls, classes that have objects)"""
        found = []
        for label in +self._objects:
            records = np.frombuffer(self._records[label], _RECORD)
            matched, ignored = (
                np.unpackbits(records[name], axis=1, count=_THRESHOLDS).T
                for name in ("matched", "ignored")
            )
            whole = {"dtScores": records["score"], "dtMatches": matched, "dtIgnore": ignored}
            with contextlib.redirect_stdout(io.StringIO()):
                run = self._evaluation([], [], (1, 1))
                run.params.catIds = [label]
                run.evaluate()  # It makes room for one image, which stands for them all.
                run.evalImgs = [whole | {"gtIgnore": np.zeros(self._objects[label])}]
                run.accumulate()
            found.append(run.eval["precision"][:, :, 0, 0, 0])
        if not found:
            raise InputError(f"The labels have no {self._kind} that can be judged.")
        return np.stack(found, axis=2)

    def _evaluation(
        self, wanted: list[Annotation], found: list[Annotation], size: Sequence[int]
    ) -> Any:
        sides = []
        for objects in (wanted, found):
            sides.append(side := COCO())
            side.dataset = {
                "images": [{"id": 0, "height": size[0], "width": size[1]}],
                "annotations": [
                    {"id": number, "image_id": 0, "iscrowd": 0, **each}
                    | {"num_keypoints": np.count_nonzero(each.get("keypoints", [])[2::3])}
                    for number, each in enumerate(objects, 1)
                ],
                "categories": [],
            }
            side.createIndex()
        run = COCOeval(*sides, self._kind)
        run.params.areaRng, run.params.maxDets = [_ANY_AREA], [_ANY_NUMBER]
        return run
