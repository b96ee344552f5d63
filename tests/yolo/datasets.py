"""Scenes of shapes with their labels, as YOLO and COCO store them."""

import json
from pathlib import Path

import cv2
import numpy as np

from enginesmith.tests.imx import shapes


def write_dataset(
    folder: Path, count: int, task: str = "detect", size: tuple[int, int] = (96, 96)
) -> Path:
    """`data.yaml`, with `count` images of this width and height under `val`, and 8 to train."""
    first = 10**6  # No training uses these seeds.
    coco: dict[str, list[object]] = {"images": [], "annotations": []}
    for split, seeds in (("val", range(first, first + count)), ("train", range(first - 8, first))):
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for seed in seeds:
            scene, lines = shapes.scene(seed, 96), []
            scene.picture.resize(size).save(folder / "images" / split / f"{seed}.png")
            for number, (kind, box) in enumerate(
                zip(scene.classes, scene.boxes / 96, strict=True), 1
            ):
                values = [*(box[:2] + box[2:]) / 2, *box[2:] - box[:2]]
                if task == "pose":
                    values += (
                        np.pad(shapes.keypoints(box[None])[0], ((0, 0), (0, 1)), constant_values=2)
                        .ravel()
                        .tolist()
                    )
                elif task == "segment":
                    mask = (scene.owners == number).astype(np.uint8)
                    outline = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0][
                        0
                    ]
                    values = ((outline.ravel() + 0.5) / 96).tolist()
                lines.append(" ".join(map(str, [kind, *values])))
                corner, sides = box[:2] * size, (box[2:] - box[:2]) * size
                entry = {"image_id": seed, "category_id": 10 - int(kind), "bbox": [*corner, *sides]}
                coco["annotations"] += [entry] if split == "val" else []
            (folder / "labels" / split / f"{seed}.txt").write_text("\n".join(lines))
            coco["images"] += [{"id": seed, "file_name": f"{seed}.png"}] if split == "val" else []
    coco["categories"] = [{"id": 10 - i, "name": name} for i, name in enumerate(shapes.NAMES)]
    (folder / "instances_val.json").write_text(json.dumps(coco))
    pose = "kpt_shape: [3, 3]\n" if task == "pose" else ""
    names = ", ".join(shapes.NAMES)
    (folder / "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: [{names}]\n{pose}"
    )
    return folder / "data.yaml"
