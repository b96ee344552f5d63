"""A recipe's preprocessing and task, cameras in front of each kind of model, and `eval`."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import torch
import transformers
from absl.testing import parameterized
from PIL import Image
from skimage import data
from torch import nn

import enginesmith
from enginesmith.tests.support import commands, tiny_models

COLOURS = ("red", "green", "blue")
HOW = enginesmith.Preprocessing("crop", 16, 16, share=0.8, mean=[0.5], std=[0.25])


class Colour(nn.Module):
    """Each pixel's class is its strongest channel. `offset` is lost in FP16, and with it a lead."""

    def __init__(self, pools=True, offset=0.0):
        super().__init__()
        self.mix, self.pools, self.offset = nn.Conv2d(3, 3, 1), pools, offset
        self.mix.weight.data, self.mix.bias.data = (
            torch.eye(3)[..., None, None],
            torch.full((3,), offset),
        )

    def forward(self, photo):
        logits = self.mix(photo)
        return logits.mean(dim=(2, 3)) if self.pools else logits


def recipe():
    return enginesmith.Recipe(
        "colour", Colour(), preprocessing=HOW, task=enginesmith.Classification(COLOURS)
    )


def tinted(channel, lead=60, seed=0):
    pixels = np.random.default_rng(seed).integers(60, 160, (6, 8, 1)) + lead * np.eye(3)[channel]
    return Image.fromarray(pixels.astype(np.uint8)).resize((40, 30))


class Case(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        self.output, self.report = self.folder / "out/m.onnx", self.folder / "out/m.report.json"

    def classes(self, name="data", lead=60):
        for channel, colour in enumerate(COLOURS):
            (self.folder / name / colour).mkdir(parents=True)
            for seed in range(2):
                tinted(channel, lead, seed).save(self.folder / name / colour / f"{seed}.png")
        return self.folder / name

    def accuracy(self, data, *flags):
        rows = json.loads(
            commands.succeeding("eval", self.report, "--data", data, "--json", *flags).out
        )
        return {(row["role"], row["measure"]): row["value"] for row in rows["accuracy"]}


class RecipeTest(Case):
    def test_photos_are_the_samples_and_run_and_eval_take_photos(self):
        data = self.classes()
        words = f"{__file__}:recipe", "--images", data, "--until=fp16", "-o", self.output
        commands.succeeding("export", "torch", *words, "--camera=40x30", "--pixels=bgr")
        shown = commands.succeeding(
            "run", "torch", self.report, data / "blue", "-o", self.folder / "run"
        )
        self.assertIn("0.png: blue 0.56", shown.out)  # The softmax of a lead of 60 / 255 / 0.25
        frame = np.asarray(tinted(0))[:, :, ::-1]
        self.assertEqual(enginesmith.load(self.report).predict(frame)["results"][0]["label"], "red")
        (data / "red/0.png").rename(data / "blue/wrong.png")
        self.assertDictAlmostEqual(
            self.accuracy(data), {("fp32", "top1"): 5 / 6, ("narrow", "top1"): 5 / 6}, places=5
        )

    def test_a_map_of_classes_comes_back_in_the_photos_pixels(self):
        how, task = (
            enginesmith.Preprocessing("letterbox", 32, 32),
            enginesmith.Segmentation(COLOURS),
        )
        photos = [tinted(channel) for channel in range(3)]
        enginesmith.export(
            Colour(pools=False), photos, self.output, until="onnx", preprocessing=how, task=task
        )
        truth = np.repeat([[0, 2], [1, 1]], 32, axis=0).repeat(64, axis=1).astype(np.uint8)
        for name, pixels in (("images", 255 * np.eye(3, dtype=np.uint8)[truth]), ("masks", truth)):
            (self.folder / name).mkdir()
            Image.fromarray(pixels).save(self.folder / name / "a.png")
        found = enginesmith.load(self.report).predict(self.folder / "images/a.png")
        np.testing.assert_array_equal(found["classes"], truth)
        self.assertEqual(found["results"][0], {"label": "green", "class": 1, "share": 0.5})
        self.assertEqual(self.accuracy(self.folder)["fp32", "miou"], 1)

    def test_a_loss_of_accuracy_fails_a_gate_and_is_a_regression(self):
        """The samples' leads survive the rounding, and those of the labelled data do not."""
        faint, options = (
            self.classes("faint", lead=1),
            enginesmith.ExportOptions(self.output, "fp16"),
        )
        lossy = dataclasses.replace(
            recipe(), module=Colour(offset=70.0), images=self.classes(), data=faint
        )
        with self.assertRaisesRegex(
            enginesmith.GateError, "accuracy gate failed: top1_loss is 0.[36]"
        ):
            enginesmith.export_recipe(
                lossy, dataclasses.replace(options, limits={"top1_loss": 0.1})
            )
        self.assertFalse(self.output.exists())
        enginesmith.export_recipe(dataclasses.replace(lossy, module=Colour()), options)
        self.assertEqual(self.accuracy(faint, "--limit=top1_loss=0")["narrow", "top1"], 1)
        (old := self.folder / "old.report.json").write_bytes(self.report.read_bytes())
        enginesmith.export_recipe(lossy, options)
        judged = commands.enginesmith("eval", self.report, "--data", faint, "--limit=top1_loss=0.1")
        self.assertEqual((judged.status, "FAILED  top1_loss" in judged.out), (1, True))
        compared = commands.enginesmith("compare", old, self.report, "--fail-on-regression")
        self.assertEqual(compared.status, 1)
        self.assertRegex(compared.out, "WORSE accuracy top1 of the narrow file 1.0000 -> 0.[36]")

    def test_a_graph_whose_preprocessing_is_not_the_original_fails(self):
        class Mirroring(enginesmith.Preprocessing):
            def __call__(self, pixels):
                return super().__call__(pixels[:, ::-1])

        fields = {
            "preprocessing": Mirroring("stretch", 16, 16),
            "camera": enginesmith.Camera(40, 30),
        }
        with self.assertRaisesRegex(
            enginesmith.GateError, "camera gate failed: camera_worst_levels"
        ):
            enginesmith.export(Colour(), [tinted(0), tinted(1)], self.output, **fields)
        self.assertFalse(self.output.exists())

    def test_only_the_models_own_instability_raises_a_limit_and_never_the_users(self):
        class Touchy(nn.Module):
            def forward(self, photo):
                return (200 * photo).sin()

        touchy = Touchy()
        fields = {"preprocessing": HOW, "camera": enginesmith.Camera(40, 30)}
        options = enginesmith.ExportOptions(self.output, "onnx", limits={"onnx_error": 0.01})
        for module in (Colour(), touchy):
            made = enginesmith.recipe_for(module, [tinted(0), tinted(1)], **fields)
            gate = enginesmith.export_recipe(made, options).gates[1]
            self.assertEqual(gate.figures[2].limit > 0.05, module is touchy)
            self.assertEqual(bool(gate.evidence.remarks), module is touchy)
        limits = {**options.limits, "camera_quantized_error": 0.05}
        with self.assertRaisesRegex(enginesmith.GateError, "camera_quantized_error is"):
            enginesmith.export_recipe(made, dataclasses.replace(options, limits=limits))

    @parameterized.parameters(
        ({"preprocessing": None}, "has to say how a photo becomes its input"),
        ({"images": ()}, "needs photos"),
        ({"task": enginesmith.Classification(["a", "b"])}, "names 2 classes, and the model has 3"),
        ({"task": enginesmith.Detection()}, "outputs are named boxes"),
        ({"task": enginesmith.Segmentation()}, r"first output is \(B, classes, h, w\)"),
    )
    def test_a_recipe_that_does_not_fit_is_explained(self, fields, cause):
        wrong = dataclasses.replace(recipe(), **{"images": [tinted(0)]} | fields)
        with self.assertRaisesRegex(enginesmith.InputError, cause):
            enginesmith.export_recipe(wrong, enginesmith.ExportOptions(self.output))


class BuiltInTest(Case):
    def export_hf(self, kind, *flags):
        source = tiny_models.save(kind, self.folder)
        commands.succeeding("export", "hf", "-m", source, "-o", self.output, *flags)
        return source, enginesmith.load(self.report)

    def test_a_classifiers_own_processor_goes_into_the_graph(self):
        source, model = self.export_hf("resnet", "--camera=150x100", "--until=onnx")
        frame = np.asarray(Image.fromarray(data.coffee()).resize((150, 100)))
        inputs = transformers.AutoImageProcessor.from_pretrained(source)(frame, return_tensors="pt")
        expected = transformers.AutoModelForImageClassification.from_pretrained(source)(
            **inputs
        ).logits
        found = model(pixel_values=frame[None])["logits"]
        np.testing.assert_allclose(
            found, expected.detach(), atol=0.01 * expected.abs().max().item()
        )
        best = model.predict(frame)["labels"][0]["label"]
        (self.folder / "data" / best).mkdir(parents=True)
        Image.fromarray(frame).save(self.folder / "data" / best / "a.png")
        self.assertEqual(self.accuracy(self.folder / "data")["fp32", "top1"], 1)

    def test_a_detectors_boxes_come_in_the_frames_pixels(self):
        source, model = self.export_hf("detr", "--camera=150x100", "--pixels=bgr", "--until=onnx")
        frame = np.asarray(Image.fromarray(data.coffee()).resize((150, 100)))
        processor = transformers.AutoImageProcessor.from_pretrained(source)
        network = transformers.AutoModelForObjectDetection.from_pretrained(source)
        outputs = network(**processor(frame, return_tensors="pt"))
        (theirs,) = processor.post_process_object_detection(outputs, 0, [(100, 150)])
        found = model(pixel_values=frame[None, :, :, ::-1].copy())["boxes"][0]
        np.testing.assert_allclose(found, theirs["boxes"].detach(), atol=0.2)
        self.assertIn("Reference: objects", self.report.with_suffix(".html").read_text())
        best = int(theirs["scores"].argmax())
        left, top, right, bottom = theirs["boxes"][best].tolist()
        coco = {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 5, "name": network.config.id2label[int(theirs["labels"][best])]}],
            "annotations": [
                {"image_id": 1, "category_id": 5, "bbox": [left, top, right - left, bottom - top]}
            ],
        }
        Image.fromarray(frame).save(self.folder / "a.png")
        (self.folder / "labels.json").write_text(json.dumps(coco))
        self.assertEqual(self.accuracy(self.folder / "labels.json")["fp32", "map50"], 1)

    def test_a_disparity_comes_in_the_frames_pixels(self):
        sizes = "--height=96", "--width=128", "--max_disp=32", "--valid_iters=2"
        commands.succeeding(
            "export",
            "stereo",
            *sizes,
            "--camera=256x160",
            "--pixels=nv12",
            "--until=onnx",
            "-o",
            self.output,
        )
        wall = np.asarray(Image.fromarray(data.coffee()).resize((276, 160)))
        sides = {"left": wall[:, :256], "right": wall[:, 20:]}
        for name in (*sides, "disparity"):
            (self.folder / name).mkdir()
        for name, pixels in sides.items():
            Image.fromarray(pixels).save(self.folder / name / "0.png")
        np.save(
            self.folder / "disparity/0.npy",
            np.where(np.arange(256) > 30, np.full((160, 1), 20.0), np.inf),
        )
        camera, model = enginesmith.Camera(256, 160, "nv12"), enginesmith.load(self.report)
        found = model.predict(*(camera.encoded(side.copy()) for side in sides.values()))[
            "disparity"
        ]
        self.assertEqual(found.shape, (160, 256))
        self.assertAlmostEqual(np.median(found), 20, delta=0.5)
        error = self.accuracy(self.folder)["fp32", "mean_px"]
        self.assertAlmostEqual(error, np.abs(found - 20)[:, 31:].mean(), places=4)
