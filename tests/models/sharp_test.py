"""SHARP's `small` reference, with seeded weights, against what Apple's code gives."""

import shutil
from unittest import mock

import numpy as np
import safetensors.torch
import torch
from absl.testing import parameterized
from PIL import Image
from plyfile import PlyData
from scipy.spatial.transform import Rotation
from skimage import data

import enginesmith
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.models.pipeline import preflight
from enginesmith.models.sharp import splats
from enginesmith.models.sharp.checkpoint import load_sharp
from enginesmith.models.sharp.conventions import OPACITIES, OUTPUTS
from enginesmith.models.sharp.photo import bundled
from enginesmith.tests.support import commands, reruns, sharp_reference
from enginesmith.tests.support.small_sharp import SMALL, SmallSharpCase

CASE = np.load(SMALL / "case.npz")
DEPTH = "monodepth_model.monodepth_predictor"


def covariances(vertices):
    scales, rotations = (
        [vertices[f"{n}_{i}"] for i in range(k)] for n, k in (("scale", 3), ("rot", 4))
    )
    axes = Rotation.from_quat(np.transpose(rotations), scalar_first=True).as_matrix()
    axes *= np.exp(scales).T[:, None]
    return axes @ axes.mT


class SharpTest(SmallSharpCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.enterClassContext(reruns.remembered())
        commands.succeeding(*cls.words, "-o", cls.graph, "--until=onnx")

    def test_the_graph_matches_the_reference(self):
        inputs = bundled("astronaut").inputs()
        np.testing.assert_allclose(inputs["image"].ravel()[::3457], CASE["tap/image"], atol=1e-6)
        outputs = OnnxRuntime(self.graph)(inputs)
        self.assertEqual(tuple(outputs), OUTPUTS)
        for output, error in sharp_reference.worst_errors("small", outputs).items():
            self.assertLess(error, sharp_reference.LIMITS[output], output)

    def test_run_writes_the_file_that_apples_code_writes(self):
        Image.fromarray(data.astronaut()).save(self.folder / "a.png")
        commands.succeeding("run", "sharp", self.graph, self.folder / "a.png", "-o", self.folder)
        ours, theirs = PlyData.read(self.folder / "a.ply"), PlyData.read(SMALL / "sample.ply")
        self.assertEqual(ours.header.replace("vertex 1179648", "vertex 581"), theirs.header)
        found, wanted = ours["vertex"].data[CASE["indices"][::16]], theirs["vertex"].data
        for name in wanted.dtype.names[:10]:
            np.testing.assert_allclose(found[name], wanted[name], 3e-4, 3e-4, err_msg=name)
        apart = np.linalg.norm(covariances(found) - covariances(wanted), axis=(1, 2))
        self.assertLess((apart / np.linalg.norm(covariances(wanted), axis=(1, 2))).max(), 1e-3)
        for name in ("extrinsic", "intrinsic", "image_size", "color_space", "version"):
            np.testing.assert_allclose(ours[name][name], theirs[name][name], 1e-6)
        np.testing.assert_allclose(
            ours["disparity"]["disparity"], theirs["disparity"]["disparity"], 0.2
        )
        predicted = enginesmith.load(self.graph).predict(data.astronaut())[OUTPUTS[0]]
        np.testing.assert_allclose(predicted[:, 2], ours["vertex"]["z"], 1e-5)
        with Image.open(self.folder / "a_preview.png") as picture:
            self.assertEqual(picture.size, (1536, 768))

    def test_a_wide_photo_and_a_solid_gaussian_give_a_true_and_finite_file(self):
        outputs = {name: CASE[name] for name in OUTPUTS} | {OPACITIES: CASE[OPACITIES].round()}
        splats.write_ply(
            self.folder / "g.ply", splats.in_metres(outputs, 100, 100, 400), 100, 100, 400, False
        )
        (vertices,) = PlyData.read(self.folder / "g.ply").elements
        self.assertTrue(np.isfinite(vertices["opacity"]).all())
        positions = np.transpose([vertices[axis] for axis in "xyz"])
        np.testing.assert_allclose(positions, CASE[OUTPUTS[0]][0] * [2, 0.5, 1], 1e-6)

    def test_safetensors_load_alike_and_what_never_runs_is_dropped(self):
        state = sharp_reference.state_dict("small")
        safetensors.torch.save_file(state, self.folder / "s.SAFETENSORS")
        (first, _), (second, _) = (
            load_sharp(p, SMALL / "config.json")
            for p in (self.checkpoint, self.folder / "s.SAFETENSORS")
        )
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
        unused = ("depth_alignment.", "_encoder.head.", "fusions.4.resnet1.")
        self.assertLen(first.state_dict(), sum(not any(u in key for u in unused) for key in state))

    @parameterized.parameters(
        (
            "feature_model.fusion.out_conv.bias",
            None,
            "missing the key 'feature_model.fusion.out_conv.bias'",
        ),
        (
            "feature_model.decoder.convs.0.weight",
            None,
            "missing the key 'feature_model.decoder.convs.0",
        ),
        (f"{DEPTH}.decoder.convs.1.bias", (16,), "unexpected keys"),
        (f"{DEPTH}.head.2.bias", (3,), "has the shape (3,), not (32,)"),
        (f"{DEPTH}.encoder.patch_encoder.pos_embed", (1, 197, 32), "do not fit together"),
    )
    def test_a_checkpoint_is_loaded_strictly(self, key, shape, cause):
        state = sharp_reference.state_dict("small") | {key: shape and torch.zeros(shape)}
        torch.save(
            {k: tensor for k, tensor in state.items() if tensor is not None}, self.folder / "c.pt"
        )
        self.assertIn(cause, self.refusal("-c", self.folder / "c.pt"))

    def test_other_bad_input_exits_2_with_the_cause(self):
        torch.save({"weight": shutil.rmtree}, self.folder / "code.pt")
        (self.folder / "cut.pt").write_bytes(self.checkpoint.read_bytes()[:-2000])
        with (self.folder / "huge.pt").open("wb") as file:
            file.truncate(17 * 10**9)  # A hole, which takes no room
        (self.folder / "odd.json").write_text('{"tap_blocks": [1, true]}')
        for flags, cause in (
            (["--config", self.folder / "odd.json"], "tap_blocks cannot be [1, True]"),
            (["-c", self.folder / "huge.pt"], "the limit is 16 GB"),
            (["--height=1024"], "meet only at 1536x1536"),
            (["-c", self.folder / "code.pt"], "none of its code was run"),
            (["-c", self.folder / "cut.pt"], "truncated"),
            (["-c", self.folder / "none.pt"], "does not exist"),
            (["--config", sharp_reference.DATA / "full" / "config.json"], "vit_width as 1024"),
            (["--validate", "--skip-check"], "contradicts"),
        ):
            self.assertIn(cause, self.refusal(*flags))
        self.assertIn("--config", commands.refusal("export", "sharp", "-c", self.checkpoint))

    def test_a_disk_without_room_is_found_before_the_work(self):
        with (
            mock.patch.object(preflight, "_LARGE", 0),
            mock.patch("shutil.disk_usage", return_value=mock.Mock(free=1000)),
        ):
            outcome = commands.enginesmith(*self.words, "-o", self.graph)
        self.assertEqual(outcome.status, 1)
        self.assertIn("no space left", outcome.err)
        self.assertNotIn("Running PyTorch", outcome.err)
        commands.succeeding("verify", self.graph.with_suffix(".report.json"))
