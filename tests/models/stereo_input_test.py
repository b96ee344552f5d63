"""`export stereo` refuses bad input with status 2, and touches no earlier output."""

import json
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import torch
from absl.testing import parameterized
from PIL import Image

from enginesmith.models.stereo.checkpoint import load
from enginesmith.tests.support import commands, stereo_reference


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


class StereoInputTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        shared = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.pruned = stereo_reference.write_checkpoint("pruned", shared / "pruned.pth")

    def setUp(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.bad, self.out = self.folder / "bad.pth", self.folder / "out"
        self.out.mkdir()
        (self.out / "fast_foundationstereo.onnx").write_text("earlier")

    def refusal(self, *flags):
        message = commands.refusal("export", "stereo", "--save_path", self.out, *flags)
        self.assertEqual([path.read_text() for path in self.out.iterdir()], ["earlier"])
        return message

    @parameterized.parameters(
        (None, "does not exist"),
        (b"", "it is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!doctype html>", "not a checkpoint"),
        (b"PK\x03\x04 and no more", "truncated"),
    )
    def test_a_file_that_is_no_checkpoint(self, content, cause):
        if content is not None:
            self.bad.write_bytes(content)
        self.assertIn(cause, self.refusal("--checkpoint", self.bad))

    def test_a_checkpoint_past_the_limit(self):
        self.bad.touch()
        os.truncate(self.bad, 5 * 10**9)  # A hole, which takes no room
        self.assertIn("5.0 GB, and the limit is 4.29", self.refusal("--checkpoint", self.bad))

    def test_a_truncated_or_damaged_download(self):
        content = bytearray(self.pruned.read_bytes())
        self.bad.write_bytes(content[: len(content) // 2])
        self.assertIn("truncated", self.refusal("--checkpoint", self.bad))
        content[len(content) // 2] ^= 1
        self.bad.write_bytes(content)
        self.assertIn("checksum", self.refusal("--checkpoint", self.bad))

    def test_another_model_or_a_state_dict(self):
        layer = torch.nn.Linear(2, 2)
        for content, cause in (
            (layer, "holds a torch.nn.modules.linear.Linear"),
            (layer.state_dict(), "state dict"),
        ):
            torch.save(content, self.bad)
            self.assertIn(cause, self.refusal("--checkpoint", self.bad))

    def test_code_in_a_checkpoint_is_named_and_not_run(self):
        marker = self.folder / "ran"
        torch.save(MakesAFolder(marker), self.bad)
        self.assertIn("posix.mkdir", self.refusal("--checkpoint", self.bad))
        self.bad.write_bytes(pickle.dumps(MakesAFolder(marker)))
        self.assertIn("could run code", self.refusal("--checkpoint", self.bad))
        self.assertFalse(marker.exists())

    def test_an_unknown_block_is_named(self):
        stereo_reference.write_checkpoint(
            "pruned", self.bad, lambda p: p.replace(b"FeatureAtt\n", b"NovelGate\n")
        )
        self.assertIn("submodule.NovelGate", self.refusal("--checkpoint", self.bad))

    @parameterized.parameters(
        (lambda d: d | {"version": 2}, "Upgrade"),
        (lambda d: d | {"version": "1"}, "must be a number, not '1'"),
        (lambda d: d | {"structure": {"block": "Novel"}}, "unknown block 'Novel'"),
        (
            lambda d: d | {"structure": d["structure"] | {"classifier": {"block": "ReLU"}}},
            "classifier.weight",
        ),
    )
    def test_a_description_that_does_not_fit_its_weights(self, change, cause):
        weights = Path(shutil.copyfile(load.STARTER, self.folder / "m.safetensors"))
        self.assertIn("needs the description", self.refusal("--checkpoint", weights))
        description = json.loads(load.STARTER.with_suffix(".json").read_text())
        weights.with_suffix(".json").write_text(json.dumps(change(description)))
        self.assertIn(cause, self.refusal("--checkpoint", weights))

    @parameterized.parameters(
        (["--height", 500], "multiple of 32, such as 480 or 512"),
        (["--width", 0], "multiple of 32"),
        (["--max_disp", 100], "multiple of 32"),
        (["--height", 64000], "the limit is 4096"),
        (["--valid_iters", 0], "use 1 to"),
        (["--max_disp", 288], "at most 256"),
        (["--limit", "speed=1"], "no such metric. It has onnx_mean_px"),
        (["--until", "onnx", "--tf32"], "--tf32 is about building an engine"),
        (["--precision", "fp32", "--keep-fp32", "x"], "this run makes none"),
        (["--opset", 9], "Opset 9"),
    )
    def test_settings_that_cannot_be_exported(self, flags, cause):
        self.assertIn(cause, self.refusal(*flags))

    def test_a_range_past_the_published_models_table(self):
        self.assertIn("at most 416", self.refusal("--checkpoint", self.pruned, "--max_disp", 448))

    def test_images_that_are_no_pair(self):
        left, right = self.folder / "l.png", self.folder / "r.png"
        Image.new("RGB", (64, 48)).save(left)
        Image.new("RGB", (64, 50)).save(right)
        self.assertRegex(self.refusal("--left", left, "--right", right), "64x48 and .* is 64x50")
        self.assertIn("1 left images and 0 right", self.refusal("--left", left))

    def test_a_folder_that_cannot_be_written(self):
        below_a_file = self.out / "fast_foundationstereo.onnx" / "deeper"
        self.assertIn("Cannot write to", self.refusal("--save_path", below_a_file))
