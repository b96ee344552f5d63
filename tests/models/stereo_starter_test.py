"""The files that `//models/stereo:export` makes by default measure real depth."""

import json
from pathlib import Path

import numpy as np
import plyfile
from absl.testing import absltest
from PIL import Image
from skimage import data

import enginesmith
from enginesmith.tests.support import commands, reruns

FILES = Path(__file__).parents[2] / "models" / "stereo" / "fp16_files"
GRAPH = FILES / "fast_foundationstereo.onnx"
LEFT, RIGHT, TRUTH = (array[:480, :640] for array in data.stereo_motorcycle())
KNOWN = np.isfinite(TRUTH)
SGBM_PX = 1.71  # The mean error of OpenCV's semi-global matching on this pair
STARTER_PX = 0.92  # The weights were measured at 0.91 when they were trained.


class StarterTest(absltest.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        self.enter_context(reruns.remembered())

    def disparity(self, left, right, *flags, graph=GRAPH):
        for name, pixels in (("l.png", left), ("r.png", right)):
            Image.fromarray(pixels).save(self.folder / name)
        pair = self.folder / "l.png", self.folder / "r.png"
        self.outcome = commands.succeeding("run", "stereo", graph, *pair, "-o", self.folder, *flags)
        return np.load(self.folder / "l_disparity.npy")

    def test_the_motorcycle_is_measured_and_every_result_is_written(self):
        np.save(self.folder / "truth.npy", TRUTH)
        (self.folder / "K.txt").write_bytes(
            b"\xef\xbb\xbf1000 0 320 0 1000 240 0 0 1\r\n\r\n0.2\r\n"
        )
        found = self.disparity(
            LEFT, RIGHT, "--truth", self.folder / "truth.npy", "--intrinsics", self.folder / "K.txt"
        )
        error = np.abs(found - TRUTH)[KNOWN].mean()
        self.assertLess(error, STARTER_PX)
        self.assertIn(f"mean error {error:.3f} px", self.outcome.out)

        model, camera = enginesmith.load(GRAPH), self.folder / "K.txt"
        predicted = model.predict(LEFT, self.folder / "r.png", intrinsics=camera)
        np.testing.assert_allclose(predicted["disparity"], found, atol=0.1)
        self.assertEqual(predicted["depth"].shape, found.shape)
        matrix = [[1000, 0, 320], [0, 1000, 240], [0, 0, 1]]
        points = model.predict(LEFT, RIGHT, intrinsics=matrix, baseline=0.2)["points"]
        self.assertAlmostEqual(points[-1, 2], 200 / found[-1, -1], delta=0.05)
        for wrong, cause in (((LEFT,), "takes left, right"), ((LEFT / 255, LEFT), "of uint8 or")):
            with self.assertRaisesRegex(enginesmith.InputError, cause):
                model.predict(*wrong)

        header = b"Pf\n640 480\n-1.0\n"  # Little-endian, and the bottom row first
        self.assertEqual(
            (self.folder / "l_disparity.pfm").read_bytes(), header + found[::-1].tobytes()
        )
        depth = np.load(self.folder / "l_depth.npy")
        self.assertAlmostEqual(depth[-1, -1], 200 / found[-1, -1], places=4)
        x, y, z, *colour = plyfile.PlyData.read(self.folder / "l_cloud.ply")["vertex"][-1]
        np.testing.assert_allclose(
            [x, y, z], depth[-1, -1] * np.array([0.319, 0.239, 1]), rtol=1e-5
        )
        self.assertEqual(colour, LEFT[-1, -1].tolist())

    def test_fp16_drifts_little_and_the_report_says_whose_weights_these_are(self):
        report = json.loads((FILES / "fast_foundationstereo.report.json").read_text())
        figures = {figure["metric"]: figure["value"] for figure in report["gates"][1]["figures"]}
        self.assertLess(figures["mean_px"], 0.05)
        self.assertGreater(report["precision"]["fp16_share"], 0.9)
        self.assertRegex(report["notes"][0], "starter weights.*NVIDIA.*--checkpoint")

    def test_a_darker_camera_is_tolerated(self):
        self.assertLess(np.abs(self.disparity(LEFT, RIGHT // 2) - TRUTH)[KNOWN].mean(), SGBM_PX)

    def test_a_near_scene_at_another_size_is_measured_in_its_own_pixels(self):
        wall = np.asarray(Image.fromarray(data.gravel()).resize((1580, 700)))
        found = self.disparity(wall[:, :1280], wall[:, 300:])
        self.assertEqual(found.shape, (700, 1280))
        self.assertAlmostEqual(np.median(found[:, 300:]), 300, delta=2)

    def test_bad_input_is_refused(self):
        Image.new("L", (8, 8)).save(picture := self.folder / "a.png")
        (self.folder / "K.txt").write_text("1 2 3")
        run = ("run", "stereo", GRAPH, picture, picture, "-o", self.folder / "out")
        self.assertIn(
            "holds 3 numbers", commands.refusal(*run, "--intrinsics", self.folder / "K.txt")
        )
        self.assertIn("no known scale", commands.refusal(*run, "--truth", picture))
        self.assertEmpty(list((self.folder / "out").iterdir()))


class OptionsTest(absltest.TestCase):
    def test_a_batch_of_bytes_goes_through_to_an_engine(self):
        folder = Path(self.create_tempdir())
        size = ("--height", 64, "--width", 96, "--max_disp", 32, "--valid_iters", 1)
        outcome = commands.succeeding(
            "export", "stereo", *size, "--batch", 2, "--uint8", "-o", folder / "m.onnx"
        )
        self.assertIn("NOT RUN  the engine", outcome.out)
        self.assertContainsSubset(
            {"m.onnx", "m_fp16.onnx", "m.yaml", "m.engine"}, {p.name for p in folder.iterdir()}
        )
        for side, start in (("left", 0), ("right", 9)):
            (folder / side).mkdir()
            for index in range(3):
                Image.fromarray(data.gravel()[index * 64 :, start:][:60, :90]).save(
                    folder / side / f"{index}.png"
                )
        commands.succeeding(
            "run", "stereo", folder / "m_fp16.onnx", folder / "left", folder / "right", "-o", folder
        )
        self.assertAlmostEqual(np.median(np.load(folder / "2_disparity.npy")), 9, delta=1)

        (truths := folder / "truths").mkdir()
        np.save(truths / "0_disparity.npy", np.ones((60, 90)))
        pair = folder / "left" / "0.png", folder / "right" / "0.png"
        run = ("run", "stereo", folder / "m.onnx", *pair, "--truth", truths, "-o", truths)
        self.assertIn("one of its own inputs", commands.refusal(*run))
