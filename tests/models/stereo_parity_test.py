"""Our network against what NVIDIA's code computes with the same seeded weights."""

import argparse
from pathlib import Path

import numpy as np
import onnx
import yaml
from absl.testing import parameterized
from PIL import Image

import enginesmith
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.stereo import command
from enginesmith.models.stereo.checkpoint.load import load_checkpoint
from enginesmith.models.stereo.checkpoint.stored import save_checkpoint
from enginesmith.models.stereo.recipe import Deployed
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.tests.support import commands, stereo_reference

LIMIT_PX = 0.01
MEAN, DEVIATION = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


class StereoParityTest(parameterized.TestCase):
    def prepare(self, model, name):
        """Writes the checkpoint and the pair, and returns the flags that name them."""
        self.folder = Path(self.create_tempdir())
        self.case = case = np.load(stereo_reference.DATA / model / f"{name}.npz")
        self.checkpoint = stereo_reference.write_checkpoint(model, self.folder / "model.pth")
        self.sizes = *case["disparity"].shape, int(case["max_disp"]), int(case["iters"])
        given = dict(zip(("height", "width", "max_disp", "valid_iters"), self.sizes, strict=True))
        self.inputs = {}
        for side in ("left", "right"):
            self.inputs[f"{side}_image"] = ((case[side] - MEAN) / DEVIATION).transpose(2, 0, 1)[
                None
            ]
            given[side] = self.folder / f"{side}.png"
            Image.fromarray(case[side]).save(given[side])
        return [f"--model_dir={self.checkpoint}", *(f"--{k}={v}" for k, v in given.items())]

    def assert_matches(self, runner):
        (found,) = runner(self.inputs).values()
        self.assertEqual(found.shape, (1, 1, *self.sizes[:2]))
        self.assertLess(np.abs(found - self.case["disparity"]).max(), LIMIT_PX)

    def assert_states_the_settings(self, notes, side_file):
        *size, max_disp, iterations = self.sizes
        normalize, written = bool(self.case["normalize"]), yaml.safe_load(side_file)
        self.assertIn(f"normalize is {str(normalize).lower()}", notes)
        expected = {"image_size": size, "max_disp": max_disp, "valid_iters": iterations}
        expected |= {"normalize": normalize, "hidden_dims": [128]}
        self.assertEqual(written, written | expected)

    @parameterized.parameters("plain", "pruned")
    def test_pytorch_and_onnx_runtime_match_the_original(self, model):
        flags = self.prepare(model, "case")
        # By way of our own format, so that it is shown to lose nothing.
        own = self.folder / "own.safetensors"
        save_checkpoint(load_checkpoint(str(self.checkpoint))[0], own)
        network = load_checkpoint(str(own))[0].network
        self.assert_matches(PyTorch(Deployed(network, StereoSettings(*self.sizes))))

        flags += ["--save_path", self.folder, "--onnx_name", "m.onnx", "--until", "onnx"]
        outcome = commands.succeeding("export", "stereo", *flags)
        self.assert_matches(OnnxRuntime(self.folder / "m.onnx"))
        self.assert_states_the_settings(outcome.out, (self.folder / "m.yaml").read_text())
        graph = onnx.load(self.folder / "m.onnx")
        self.assertEqual({o.domain: o.version for o in graph.opset_import}, {"": 17})
        self.assertEqual([output.name for output in graph.graph.output], ["disparity"])
        self.assertNotIn("GridSample", {node.op_type for node in graph.graph.node})

    def test_so_they_do_without_normalising(self):
        """The flag changes only the cost volume, so only that is exported again."""
        command.add_export_arguments(parser := argparse.ArgumentParser())
        args = parser.parse_args(
            [*self.prepare("pruned", "case_unnormalized"), "--normalize=false"]
        )
        recipe = command.recipe(args, enginesmith.ExportOptions(self.folder / "m.onnx"))
        self.assert_states_the_settings(recipe.notes[0], recipe.side_files[".yaml"])

        volume, calls = recipe.module.network.volume, []
        with volume.register_forward_pre_hook(lambda _, given: calls.append(given)):
            self.assert_matches(PyTorch(recipe.module))
        self.assertTrue(
            enginesmith.export(volume, calls, self.folder / "m.onnx", until="onnx").passed
        )
