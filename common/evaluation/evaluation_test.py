import contextlib
import io
import json
import tracemalloc
from pathlib import Path

import numpy as np
from absl.testing import parameterized
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Data
from enginesmith.common.evaluation.classes import class_numbers
from enginesmith.common.evaluation.tasks import accuracy_of
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation

NAMES = ("no", "traffic light", "007")
YAML = "val: images/val\nnames: [no, Traffic_Light, 007]\n"


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(path)


class Case(parameterized.TestCase):
    def setUp(self):
        self.root = Path(self.create_tempdir())


class DetectionTest(Case):
    """An image's shade is its number, by which the made-up detector knows it."""

    def write(self, count, found=20):
        self.found, coco = [], {"images": [], "annotations": []}
        (self.root / "labels/val").mkdir(parents=True, exist_ok=True)
        for number in range(count):
            chance = np.random.default_rng(number)
            save(self.root / f"images/val/{number}.png", np.full((40, 80), number))
            true = np.hstack(
                [chance.uniform(0, 20, (number % 4, 2)), chance.uniform(9, 20, (number % 4, 2))]
            )
            kinds = chance.integers(0, 3, len(true))
            lines = [
                " ".join(map(str, [kind, *(box[:2] + box[2:] / 2) / (80, 40), *box[2:] / (80, 40)]))
                for kind, box in zip(kinds, true, strict=True)
            ]
            (self.root / f"labels/val/{number}.txt").write_text("\n".join(lines))
            coco["images"].append(
                {"id": number, "file_name": f"{number}.png", "width": 80, "height": 40}
            )
            for kind, box in zip(kinds.tolist(), true.tolist(), strict=True):
                entry = {
                    "image_id": number,
                    "category_id": kind,
                    "bbox": box,
                    "iscrowd": 0,
                    "area": 1,
                }
                coco["annotations"].append(entry | {"id": len(coco["annotations"]) + 1})
            boxes = np.vstack(
                [true + chance.normal(0, 1, true.shape), chance.uniform(5, 20, (found, 4))]
            )
            scores = np.hstack([chance.uniform(0.3, 1, len(true)), chance.uniform(0, 0.4, found)])
            labels = np.hstack([kinds, chance.integers(0, 3, found)])
            self.found.append(
                Objects(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), scores, labels)
            )
        self.coco = coco | {"categories": [{"id": i, "name": n} for i, n in enumerate(NAMES)]}
        (self.root / "data.yaml").write_text(YAML)

    def accuracy(self, name="data.yaml"):
        (self.root / "instances_val.json").write_text(json.dumps(self.coco))
        return accuracy_of(
            Detection(NAMES), lambda rgb: self.found[rgb[0, 0, 0]], Data(self.root / name)
        )

    def by_pycocotools(self):
        results = [
            {
                "image_id": image,
                "category_id": int(label),
                "score": score,
                "bbox": [*box[:2], *box[2:] - box[:2]],
            }
            for image, each in enumerate(self.found)
            for box, score, label in zip(each.boxes, each.scores, each.labels, strict=True)
        ]
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(self.root / "instances_val.json")
            run = COCOeval(truth, truth.loadRes(results), "bbox")
            run.evaluate(), run.accumulate(), run.summarize()
        self.assertBetween(run.stats[0], 0.1, 0.9)
        return {"map": run.stats[0], "map50": run.stats[1]}

    @parameterized.parameters("data.yaml", "instances_val.json")
    def test_image_by_image_it_gives_what_pycocotools_gives_of_the_whole(self, name):
        self.write(24)
        if name.endswith("json"):
            self.coco["annotations"][3]["iscrowd"] = 1
        self.assertDictAlmostEqual(self.accuracy(name).values, self.by_pycocotools())

    def test_labels_as_windows_saves_them_give_the_same(self):
        self.write(8)
        clean = self.accuracy().values
        for file in (self.root / "data.yaml", *self.root.glob("labels/val/*")):
            text = file.read_text().replace("\n", "\r\n\r\n")
            file.write_text(
                text.replace(" ", "\t") if file.suffix == ".txt" else text, "utf-8-sig", newline=""
            )
        (self.root / "labels/val/classes.txt").write_text("no\n")
        (self.root / "labels/val/0.txt").unlink()  # It has no objects.
        (self.root / "labels/val/1.txt").rename(self.root / "labels/val/1.TXT")
        (self.root / "images/val/2.png").rename(self.root / "images/val/2.PNG")
        self.assertEqual(self.accuracy().values, clean)

    def test_no_detection_is_kept_as_objects(self):
        peaks = []
        for count in (5, 5, 25):
            self.write(count, found=200)
            tracemalloc.start()
            self.accuracy()
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        self.assertLess((peaks[2] - peaks[1]) / (20 * 200), 200)  # As a dict it takes 1,000.

    @parameterized.parameters(
        ("labels/val/other.txt", "0 .5 .5 .1 .1", "other.txt match no image"),
        ("labels/val/1.txt", "3 .5 .5 .1 .1", "the model has no class 3"),
        ("labels/val/1.txt", "0 40 20 8 4", "shares of the image"),
        ("labels/val/1.txt", "0,5 0,5 0,1 0,1", "1.txt, '0,5 .* is no label"),
        ("labels/val/1.txt", "0 .5 .5 .1", "3 numbers after the class"),
        ("data.yaml", "val: images/val\nnames: [cat]", "Class 0 of .* is 'cat'"),
    )
    def test_wrong_yolo_labels_are_named(self, file, text, cause):
        self.write(3)
        (self.root / file).write_text(text)
        with self.assertRaisesRegex(InputError, cause):
            self.accuracy()

    @parameterized.parameters(
        ("annotations", "image_id", 99, "labels match no image: id 99"),
        ("images", "file_name", "lost.png", "lost.png does not exist"),
        ("images", "width", 40, "at 40x40, and upright it is 80x40"),
        ("categories", "name", "cat", "'cat' .* is not one of the model's"),
        ("annotations", "bbox", [1], "not in COCO's format"),
    )
    def test_wrong_coco_labels_are_named(self, part, key, value, cause):
        self.write(8)
        self.coco[part][0][key] = value
        with self.assertRaisesRegex(InputError, cause):
            self.accuracy("instances_val.json")


class ClassificationTest(Case):
    def accuracy(self):
        return accuracy_of(
            Classification(NAMES), lambda rgb: np.eye(3)[rgb[0, 0, 0]], Data(self.root)
        )

    def test_a_folder_is_its_class_by_name_and_not_by_order(self):
        for name, answer in (("007/a", 2), ("007/deep/b", 2), ("Traffic-light/c", 1), ("no/d", 1)):
            save(self.root / f"val/{name}.png", [[answer]])
        save(self.root / "train/no/e.png", [[1]])
        self.assertEqual((self.accuracy().values, self.accuracy().images), ({"top1": 0.75}, 4))

    def test_another_class_is_refused(self):
        save(self.root / "cat/a.png", [[0]])
        with self.assertRaisesRegex(InputError, "'cat' .* is not one of the model's"):
            self.accuracy()

    def test_imagenets_classes_go_by_synonym_id_or_number(self):
        labels = ["tench, Tinca tinca", "crane", "crane, derrick", *(f"c{i}" for i in range(997))]
        found = class_numbers(["tinca_tinca", "crane", "derrick", "12"], labels, self.root)
        self.assertEqual(found, {"tinca_tinca": 0, "crane": 1, "derrick": 2, "12": 12})
        self.assertEqual(class_numbers(["n01443537"], labels, self.root), {"n01443537": 1})


class SegmentationTest(Case):
    def accuracy(self, mask, found=((0, 1, 1, 2),), names=NAMES, name="a.png"):
        save(self.root / "images/a.jpg", np.zeros((1, 4)))
        save(self.root / "masks" / name, mask)
        return accuracy_of(Segmentation(names), lambda _: np.array(found), Data(self.root)).values

    def test_255_is_ignored_and_so_is_a_class_that_nothing_has(self):
        self.assertDictAlmostEqual(
            self.accuracy([[0, 0, 1, 255]]), {"miou": 0.5, "pixel_accuracy": 2 / 3}
        )

    def test_two_classes_may_be_black_and_white_in_rgb(self):
        mask = np.repeat([[[0], [255], [255], [255]]], 3, axis=2)
        self.assertAlmostEqual(
            self.accuracy(mask, [[0, 1, 1, 0]], "ab")["miou"], (1 / 2 + 2 / 3) / 2
        )

    @parameterized.parameters(
        ([[0, 0, 0, 7]], "a.png", "have the class 7, and the model has 3"),
        ([[0, 0, 0, 0]], "b.png", "b.png match no image"),
        ([[0, 0]], "a.png", "are 2x1 and 4x1"),
        ([[[9, 0, 0]] * 4], "a.png", "grey or a palette PNG"),
    )
    def test_wrong_masks_are_named(self, mask, name, cause):
        with self.assertRaisesRegex(InputError, cause):
            self.accuracy(mask, name=name)
