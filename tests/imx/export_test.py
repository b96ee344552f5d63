"""Small models through the real quantiser, and one through the real converter."""

import json
import os
import re
import runpy
import shlex
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import mct_quantizers
import numpy as np
import onnx
import onnxruntime
import torch
from absl.testing import absltest, parameterized
from edgemdt_cl.pytorch.nms import nms_ort  # noqa: F401  It registers the suppression's kernel.
from model_compression_toolkit.core import DebugConfig
from PIL import Image

from enginesmith.common.gates.metrics import relative_l2
from enginesmith.common.inputs.yolo.offline import import_ultralytics
from enginesmith.models.imx.quantisation import memory, quantising
from enginesmith.models.imx.simulation import Simulation
from enginesmith.models.imx.sources.yolo import yolo_subject
from enginesmith.tests.imx import shapes, small_yolo
from enginesmith.tests.support import commands, tiny_models

RECIPE = """
import torch
from torch import nn
def make(width=64):
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 64, 4, 4), nn.ReLU(), nn.Conv2d(64, width, 3), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers), list(torch.rand(16, 1, 3, 32, 32))
def scaled(gain=0.2, offset=0):
    module, samples = make()
    return module, [sample * gain + offset for sample in samples]
def normalised():
    return scaled(4, -2)
def grey():
    module, samples = make()
    module[0] = nn.Conv2d(1, 64, 4, 4)
    return module, [sample[:, :1] for sample in samples]
def huge():
    return make(60_000)
"""
# Stands for the converter: it tests our side only.
MOCK_CONVERTER = """#!/bin/sh
echo 'java.lang.IllegalStateException: no tiling for layer conv_7'
printf '\\tat com.sony.Tiler.run(Tiler.java:1)\\n'
exit 3
"""


def converter_that_finds(run_time, fits="false"):
    """A mock that writes only the memory report."""
    sizes = f'"Runtime Memory Physical Size": "{run_time}B", "Model Memory Physical Size": "1B"'
    said = f'{{"Memory Report": {{{sizes}, "Fit In Chip": {fits}}}}}'
    return f"#!/bin/sh\nmkdir out\ncat >out/network_MemoryReport.json <<END\n{said}\nEND"


class ExportTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.shared = Path(tempfile.mkdtemp(" à part", dir=absltest.TEST_TMPDIR.value))
        cls.photos = shapes.write_photos(cls.shared / "my photos", 16, small_yolo.SIDE)
        (cls.shared / "tiny net.py").write_text(RECIPE)
        cls.recipe = f"{cls.shared}/tiny net.py:make"

    def setUp(self):
        self.folder = Path(tempfile.mkdtemp(dir=self.shared))
        self.out = self.folder / "tiny net_imx_model"
        self.enter_context(mock.patch.object(sys, "path", list(sys.path)))

    def export(self, model, *flags, status=0):
        outcome = commands.enginesmith(
            "export", "imx", "-m", model, "-o", self.folder, "--json", *flags
        )
        self.assertEqual(outcome.status, status, outcome.err)
        return outcome.err if status else json.loads(outcome.out)

    def test_a_trained_pose_model_is_quantised_gated_and_run(self):
        # Training differs between CPUs, and a network that is unsure of its boxes fails the gate.
        model = small_yolo.write_trained(self.folder / "p.pt", "shallow yolov8", "pose", 200)
        photos = shapes.write_photos(self.folder / "more photos", 32, small_yolo.SIDE)
        flags = ("--images", photos, "--conf=0.05", "--max-det=20", "--until=onnx")
        report = self.export(model, *flags)
        self.assertEqual([gate["status"] for gate in report["gates"]], ["passed", "not run"])
        bits = [(row["holds"], row["bits"]) for row in report["tables"]["layers"]]
        self.assertEqual(set(bits), {("weights", 8), ("activations", 16)})
        folder = self.folder / "p_imx_model"
        self.assertEqual((folder / "labels.txt").read_text().split(), list(shapes.NAMES))

        scene = next(
            s for s in map(shapes.scene, range(10**7, 10**8), [96] * 99) if len(s.boxes) == 1
        )
        image = np.asarray(scene.picture, np.float32).transpose(2, 0, 1)[None] / 255
        options = mct_quantizers.get_ort_session_options()
        options.enable_mem_reuse = False  # Its kernels do not state their shapes.
        sony = onnxruntime.InferenceSession(
            folder / "p_imx.onnx",
            options,
            ["CPUExecutionProvider"],
        )
        ours = Simulation(folder / "p_imx.onnx")({"input": image})
        self.assertEqual(
            [a.shape for a in ours.values()], [(1, 20, 4), (1, 20), (1, 20), (1, 20, 9)]
        )
        for found, wanted in zip(ours.values(), sony.run(None, {"input": image}), strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-4)

        tall = Image.new("RGB", (192, 192 + 64), (60, 60, 60))
        tall.paste(scene.picture.resize((192, 192)), (0, 64))
        tall.save(self.folder / "tall.png")
        commands.succeeding(
            "run", "imx", folder, self.folder / "tall.png", "-o", self.folder, "--threshold=0.05"
        )
        best = json.loads((self.folder / "tall_imx.json").read_text())["results"][0]
        np.testing.assert_allclose(best["box"], 2 * scene.boxes[0] + [0, 64, 0, 64], atol=25)

    @parameterized.product(
        family=["yolov8", "yolo11"], task=["detect", "pose", "segment", "classify"]
    )
    def test_our_decoding_is_ultralytics_own(self, family, task):
        path = small_yolo.write_trained(self.folder / "m.pt", family, task, 1, width=0.125)
        x = torch.rand(1, 3, 64, 96)
        wanted = torch.load(path, weights_only=False)["model"].float().eval()(x)[0]
        found = yolo_subject(path, (64, 96), None).module(x)
        if task == "segment":
            (wanted, prototypes), (*found, ours) = wanted, found
            torch.testing.assert_close(ours, prototypes)
        if task != "classify":
            low, high = found[0].chunk(2, dim=2)
            found = torch.cat([(low + high) / 2, high - low, *found[1:]], dim=2).transpose(1, 2)
        torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-3)

    def test_ultralytics_is_offline_and_a_checkpoints_code_is_not_run(self):
        utils = import_ultralytics("ultralytics.utils")
        self.assertEqual((utils.ONLINE, utils.AUTOINSTALL), (False, False))
        torch.save({"model": shutil.rmtree}, self.folder / "bad.PT")
        self.assertIn(
            "names shutil.rmtree", self.export(self.folder / "bad.PT", "--until=onnx", status=2)
        )

    def test_a_checkpoint_that_lacks_a_part_is_refused(self):
        path = small_yolo.write_trained(self.folder / "m.pt", "yolov8", "detect", 1, width=0.0625)
        stored = torch.load(path, weights_only=False)
        del stored["model"].model[-1].cv3
        torch.save(stored, path)
        self.assertRegex(self.export(path, "--until=onnx", status=2), "is damaged: .*cv3")

    def test_the_real_converter_makes_a_package_which_later_failures_leave_alone(self):
        report = self.export(self.recipe)
        self.assertEqual([gate["status"] for gate in report["gates"]], ["passed", "passed"])
        self.assertContainsSubset(
            {"packerOut.zip", "dnnParams.xml", "tiny net_imx_MemoryReport.json"}, report["files"]
        )
        self.assertEqual(
            [row["source"] for row in report["tables"]["memory"]], ["estimate", "converter"]
        )
        self.assertIn(
            "relative_error is", self.export(self.recipe, "--limit=relative_error=1e-6", status=1)
        )
        with self.mock_converter():
            self.assertIn("unconverted", self.export(self.recipe, status=1))
        with mock.patch.dict(os.environ, PATH="", ENGINESMITH_JAVA=""):
            self.assertIn("needs Java 17", self.export(self.recipe, status=1))
        self.assertIn(
            "packerOut.zip",
            commands.succeeding("verify", self.out / "tiny net_imx.report.json").out,
        )
        self.export(self.recipe, "--until=onnx", "--gptq", "--gptq-steps=3")
        self.assertFalse((self.out / "packerOut.zip").exists())

    def test_the_input_is_the_sensors_whatever_the_recipes_samples_are(self):
        normalised = self.recipe.replace(":make", ":normalised")
        self.assertRegex(self.export(normalised, "--until=onnx", status=2), "from -2 to 2.*--mean")
        picture = torch.rand(1, 3, 32, 32, generator=torch.Generator().manual_seed(1))
        luma = torch.tensor([0.299, 0.587, 0.114]).reshape(3, 1, 1)
        for name, flags, seen, wanted in (
            ("normalised", ["--mean=0.5", "--std=0.25"], picture, 4 * picture - 2),
            ("scaled", [], picture / 5, picture / 5),
            ("grey", [], picture, (picture * luma).sum(1, keepdim=True)),
        ):
            self.export(self.recipe.replace(":make", f":{name}"), "--until=onnx", *flags)
            first = onnx.load(path := self.out / "tiny net_imx.onnx").graph.node
            (reader,) = (node for node in first if "input" in node.input)
            settings = {a.name: onnx.helper.get_attribute_value(a) for a in reader.attribute}
            self.assertEqual((settings["threshold"], settings["signed"]), (1, 0))
            module, _ = runpy.run_path(self.recipe.partition(":")[0])[name]()
            found = Simulation(path)({"input": seen.numpy()})["output_0"]
            self.assertLess(relative_l2(module(wanted).detach().numpy(), found), 0.1)

    def test_an_input_that_follows_the_calibration_photos_fails_the_gate(self):
        with mock.patch.object(quantising.mct.core, "DebugConfig", lambda **_: DebugConfig()):
            said = self.export(self.recipe.replace(":make", ":scaled"), "--until=onnx", status=1)
        self.assertIn("not quantised to 8 bits over 0..1", said)

    def test_a_checkpoint_with_the_first_releases_class_names_loads(self):
        path = small_yolo.write_trained(self.folder / "m.pt", "yolov8", "detect", 1, width=0.0625)
        with zipfile.ZipFile(path) as new, zipfile.ZipFile(self.folder / "old.pt", "w") as old:
            for name in new.namelist():
                old.writestr(
                    name, re.sub(rb"(cultralytics.nn.modules)\.\w+\n", rb"\1\n", new.read(name))
                )
        self.assertIn(b"modules\nConv\n", (self.folder / "old.pt").read_bytes())
        first, second = (yolo_subject(self.folder / n, None, None) for n in ("m.pt", "old.pt"))
        torch.testing.assert_close(first.module(x := torch.rand(1, 3, 96, 96)), second.module(x))
        self.assertEqual(second.card.preprocessing.fit, "stretch")

    def mock_converter(self, script=MOCK_CONVERTER):
        (program := self.folder / "imxconv-pt").write_text(script)
        program.chmod(0o755)
        return mock.patch.dict(os.environ, ENGINESMITH_IMXCONV=str(program))

    def test_a_mock_converters_failure_is_explained_and_the_gated_file_is_kept(self):
        with self.mock_converter():
            said = self.export(self.recipe, status=1)
        self.assertIn("no tiling for layer conv_7", said)
        self.assertNotIn("Tiler.java", said)
        self.assertRegex(
            commands.succeeding("verify", self.out / "tiny net_imx.report.json").out,
            "NOT RUN .*converter failed",
        )

    def test_a_network_that_a_mock_converter_finds_too_large_fails_the_chips_gate(self):
        with self.mock_converter(converter_that_finds(9_000_000)):
            self.assertIn("chip_memory is 9 MB", self.export(self.recipe, status=1))
        self.assertEmpty(list(self.out.glob("*.onnx")))

    def test_a_mock_converters_figures_set_the_budget_of_a_second_attempt(self):
        """Its mock chip is full to within 23 kB, and the kernels have 40 kB."""
        marker = shlex.quote(str(self.folder / "tried"))
        script = converter_that_finds(8_361_000, f"$(test -e {marker} && echo true || echo false)")
        script += f"\ntouch {marker} out/packerOut.zip"
        with self.mock_converter(script), mock.patch.object(memory, "_SPARE", 0):
            report = self.export(self.recipe, "--images", self.photos)
        self.assertEqual([gate["status"] for gate in report["gates"]], ["passed", "passed"])
        self.assertEqual([row["bits"] for row in report["tables"]["layers"]], [8, 4])

    def test_a_model_over_the_budget_gets_fewer_bits_and_compensation_lowers_its_error(self):
        errors = []
        for compensate in (quantising.compensate, lambda *_: None):
            with (
                mock.patch.multiple(memory.Memory, kernel_budget=23_000, fits_at_8_bits=False),
                mock.patch.object(quantising, "compensate", compensate),
            ):
                report = self.export(self.recipe, "--until=onnx", "--images", self.photos)
            self.assertEqual([row["bits"] for row in report["tables"]["layers"]], [8, 4])
            errors.append(report["gates"][0]["figures"][0]["value"])
        self.assertLess(errors[0], 0.9 * errors[1])

    def test_a_transformers_classifier_is_exported_and_run(self):
        model = tiny_models.save("resnet", self.folder)
        self.export(model, "--images", self.photos, "--until=onnx")
        graph = self.folder / "resnet_imx_model" / "resnet_imx.onnx"
        said = commands.succeeding(
            "run", "imx", graph, next(self.photos.iterdir()), "-o", self.folder
        ).out
        self.assertRegex(said, r"png: (cat|cup|rocket) 0\.\d\d")

    def test_bad_input_exits_2_with_the_cause(self):
        (self.folder / "empty").mkdir()
        (self.folder / "cut.jpg").write_bytes(b"\xff\xd8\xff")
        for model, flags, cause in (
            (
                self.recipe.replace(":make", ":huge"),
                [],
                r"cannot fit .* 8\.39 MB.*35\.\d+ MB at 8",
            ),
            (self.recipe, ["--images", self.folder / "empty"], "holds no images"),
            (
                self.recipe,
                ["--images", self.photos, self.folder / "cut.jpg"],
                "Cannot read the image .*cut.jpg",
            ),
            (self.recipe, ["--images", next(self.photos.iterdir())], "At least 2"),
            (self.recipe, ["--conf=0.5"], "are for a detector"),
            (self.recipe, ["--imgsz=1280"], "sides of 1 to 640"),
        ):
            self.assertRegex(self.export(model, *flags, status=2), cause)
