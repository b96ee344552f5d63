"""Our network against what NVIDIA's code computes with the same seeded weights."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import yaml
from absl.testing import parameterized
from PIL import Image

from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.stereo.checkpoint.load import load_checkpoint
from enginesmith.models.stereo.checkpoint.stored import save_checkpoint
from enginesmith.models.stereo.recipe import stereo_recipe
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.tests.support import commands, stereo_reference

LIMIT_PX = 0.01
MEAN, DEVIATION = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


class StereoParityTest(parameterized.TestCase):
    @parameterized.parameters(
        ("plain", "case", []),
        ("pruned", "case", []),
        ("pruned", "case_unnormalized", ["--normalize", "false"]),
    )
    def test_pytorch_and_onnx_runtime_match_the_original(self, model, name, flags):
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        case = np.load(stereo_reference.DATA / model / f"{name}.npz")
        checkpoint = stereo_reference.write_checkpoint(model, folder / "model.pth")
        (height, width), max_disp, iterations = (
            case["disparity"].shape,
            int(case["max_disp"]),
            int(case["iters"]),
        )
        inputs = {
            f"{side}_image": ((case[side] - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
            for side in ("left", "right")
        }

        # By way of our own format, so that it is shown to lose nothing.
        save_checkpoint(load_checkpoint(str(checkpoint))[0], folder / "own.safetensors")
        settings = StereoSettings(
            height, width, max_disp, iterations, normalize=False if flags else None
        )
        module = stereo_recipe(str(folder / "own.safetensors"), settings).module
        self.assertLess(
            np.abs(PyTorch(module)(inputs)["output"] - case["disparity"]).max(), LIMIT_PX
        )

        for side in ("left", "right"):
            Image.fromarray(case[side]).save(folder / f"{side}.png")
        outcome = commands.succeeding(
            *(
                "export",
                "stereo",
                "--model_dir",
                checkpoint,
                "--save_path",
                folder,
                "--onnx_name",
                "m.onnx",
            ),
            *(
                "--height",
                height,
                "--width",
                width,
                "--max_disp",
                max_disp,
                "--valid_iters",
                iterations,
            ),
            *(
                "--left",
                folder / "left.png",
                "--right",
                folder / "right.png",
                "--until",
                "onnx",
                *flags,
            ),
        )
        found = OnnxRuntime(folder / "m.onnx")(inputs)["disparity"]
        self.assertEqual(found.shape, (1, 1, height, width))
        self.assertLess(np.abs(found - case["disparity"]).max(), LIMIT_PX)

        normalize = bool(case["normalize"])
        self.assertIn(f"normalize is {str(normalize).lower()}", outcome.out)
        written = yaml.safe_load((folder / "m.yaml").read_text())
        expected = {"image_size": [height, width], "max_disp": max_disp, "valid_iters": iterations}
        self.assertEqual(
            written, written | expected | {"normalize": normalize, "hidden_dims": [128]}
        )
        graph = onnx.load(folder / "m.onnx")
        self.assertEqual({o.domain: o.version for o in graph.opset_import}, {"": 17})
        self.assertNotIn("GridSample", {node.op_type for node in graph.graph.node})
