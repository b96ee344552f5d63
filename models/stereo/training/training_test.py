from pathlib import Path
from unittest import mock

import safetensors.torch
import torch
import torch.nn.functional as F
from absl.testing import absltest

from enginesmith.models.stereo.training import scenes, train
from enginesmith.models.stereo.training.draws import Draws
from enginesmith.models.stereo.training.textures import make_textures


class ScenesTest(absltest.TestCase):
    def test_the_true_disparity_is_the_one_that_aligns_the_views(self):
        draws = Draws(0, torch.device("cpu"))
        with mock.patch.object(scenes, "photograph", lambda _, light: light):
            left, right, truth = scenes.SceneMaker(4, 32, 128)(draws, make_textures(draws, 4), 32)

        def mismatch(offset):
            x = (torch.arange(128) - truth[:, 0] - offset) / 127 * 2 - 1
            grid = torch.stack([x, torch.linspace(-1, 1, 32)[:, None].expand_as(x)], dim=3)
            return (F.grid_sample(right, grid, align_corners=True) - left).abs().median()

        self.assertEqual(min((-1, -0.5, 0, 0.5, 1), key=mismatch), 0)


class TrainTest(absltest.TestCase):
    def test_a_resumed_run_ends_where_an_unbroken_one_does(self):
        folder = Path(self.create_tempdir())
        flags = ["--steps=2", "--batch=2", "--height=32", "--width=64", "--max-disp=32"]
        paths = folder / "whole.safetensors", folder / "parts.safetensors"
        self.assertEqual(train.main([*flags, f"--output={paths[0]}"]), 0)
        self.assertEqual(train.main([*flags, f"--output={paths[1]}", "--resume"]), 2)
        train.main([*flags, f"--output={paths[1]}", "--stop-after=0"])
        halfway = safetensors.torch.load(paths[1].read_bytes())
        train.main([*flags, f"--output={paths[1]}", "--resume"])
        whole, parts = map(safetensors.torch.load_file, paths)
        torch.testing.assert_close(parts, whole)
        self.assertFalse(torch.equal(halfway["classifier.weight"], whole["classifier.weight"]))
