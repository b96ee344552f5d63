"""`export yolo`, `eval` and `run yolo` on a small detector that is trained on shapes."""

import functools
import json
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from absl.testing import parameterized
from PIL import Image

import enginesmith
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.tests.imx import shapes, small_yolo
from enginesmith.tests.support import commands
from enginesmith.tests.yolo import datasets, peer

_KEPT = tempfile.TemporaryDirectory()
ROOT = Path(_KEPT.name)


@functools.cache
def trained():
    data = datasets.write_dataset(ROOT / "data", 40, size=(128, 96))
    return small_yolo.write_trained(ROOT / "best.pt", "shallow yolov8", "detect", 250), data


@functools.cache
def exported(name, *flags):
    model, data = trained()
    commands.succeeding(
        "export", "yolo", "--model", model, "--data", data, "-o", ROOT / name / "m.onnx", *flags
    )
    return ROOT / name / "m.report.json"


def plain():
    return exported("plain", "--until=fp16", "--max-images=4")


def for_a_camera():
    return exported("camera", "--nms", "--camera=320x180", "--pixels=nv12", "--max-images=4")


def photo(seed=7):
    return shapes.scene(10**6 + seed, 96).picture.resize((320, 180))


class YoloTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def assert_same_objects(self, ours, theirs, pixels):
        self.assertNotEmpty(ours)
        self.assertEqual([entry["class"] for entry in ours], theirs.boxes.cls.tolist())
        np.testing.assert_allclose([entry["box"] for entry in ours], theirs.boxes.xyxy, atol=pixels)
        np.testing.assert_allclose([e["score"] for e in ours], theirs.boxes.conf, atol=0.01)

    def test_ultralytics_takes_the_graph_for_its_own(self):
        ours = enginesmith.load(plain()).predict(photo())["results"]
        for source in (trained()[0], plain().with_name("m.onnx")):
            (theirs,) = peer.model(source).predict(photo(), rect=False, device="cpu")
            self.assert_same_objects(ours, theirs, pixels=0.01)

    def test_a_cameras_bytes_give_boxes_in_the_frames_pixels(self):
        luma, chroma = np.split(cv2.cvtColor(np.asarray(photo()), cv2.COLOR_RGB2YUV_I420), [180])
        frame = np.vstack([luma, np.dstack(chroma.reshape(2, 90, 160)).reshape(90, 320)])
        bgr = cv2.cvtColor(frame, cv2.COLOR_YUV2BGR_NV12)
        (theirs,) = peer.model(trained()[0]).predict(bgr, rect=False, device="cpu")
        model = enginesmith.load(for_a_camera())
        rows = model(images=frame[None])["output0"][0]
        np.testing.assert_allclose(
            rows[: len(theirs), :4].clip(0, [320, 180] * 2), theirs.boxes.xyxy, atol=0.3
        )
        self.assertEqual((rows.shape, rows[len(theirs) :].any()), ((300, 6), False))
        self.assert_same_objects(model.predict(frame)["results"], theirs, pixels=0.3)
        self.assertEqual(model.contract.pixels, {"images": "nv12"})
        self.assertTrue(for_a_camera().with_name("m.engine").exists())
        with self.assertRaisesRegex(enginesmith.InputError, "takes nv12 frames"):
            model(images=bgr[None])
        with self.assertRaisesRegex(enginesmith.InputError, r"320x180 nv12, is uint8 \(270, 320\)"):
            model.predict(frame[:-2])

    def test_a_photo_of_another_size_gets_boxes_in_its_own_pixels(self):
        wide = photo().resize((640, 280))  # By way of a frame too, it lands on whole pixels.
        (theirs,) = peer.model(trained()[0]).predict(wide, rect=False, device="cpu")
        ours = enginesmith.load(for_a_camera()).predict(wide)["results"]
        np.testing.assert_allclose(ours[0]["box"], theirs.boxes.xyxy[0], atol=8)

    def test_the_stored_vectors_judge_by_the_same_metrics(self):
        copy = shutil.copytree(for_a_camera().parent, self.folder / "set") / "m.report.json"
        self.assertIn("box_px", commands.succeeding("check", copy, "--device=cpu").out)

    def test_map_is_ultralytics_and_enters_the_report(self):
        words = "eval", plain(), "--data", trained()[1], "--json"
        rows = json.loads(commands.succeeding(*words, "--limit=map_loss=0.02").out)["accuracy"]
        ours = {row["measure"]: row["value"] for row in rows if row["role"] == "fp32"}
        self.assertGreater(ours["map"], 0.2)
        self.assertDictAlmostEqual(ours, peer.validated(*trained(), self.folder), delta=0.005)
        stored = json.loads(plain().read_text())
        self.assertEqual(stored["tables"]["accuracy"], rows)
        self.assertEqual([row["file"] for row in rows[::2]], ["m.onnx", "m_fp16.onnx"])
        self.assertEqual(
            (stored["gates"][-1]["name"], stored["gates"][-1]["status"]), ("accuracy", "passed")
        )

    def test_a_video_gives_a_drawn_video_and_a_line_for_each_frame(self):
        clip = self.folder / "Clip.AVI"
        writer = cv2.VideoWriter(str(clip), cv2.VideoWriter.fourcc(*"FFV1"), 12, (320, 180))
        for seed in range(5):
            writer.write(np.asarray(photo(seed))[:, :, ::-1].copy())
        writer.release()
        photo().save(self.folder / "one.png")
        commands.succeeding(
            "run", "yolo", for_a_camera(), self.folder, "-o", out := self.folder / "out"
        )
        lines = [json.loads(line) for line in (out / "Clip_results.jsonl").read_text().splitlines()]
        model = enginesmith.load(for_a_camera())
        expected = [model.predict(photo(seed))["results"] for seed in range(5)]
        self.assertEqual([line["results"] for line in lines], expected)
        self.assertEqual([frame["results"] for frame in model.predict(clip)["frames"]], expected)
        drawn = cv2.VideoCapture(str(out / "Clip_results.mp4"))
        self.assertEqual(
            [drawn.get(cv2.CAP_PROP_FRAME_COUNT), drawn.get(cv2.CAP_PROP_FPS)], [5, 12]
        )
        self.assertNotEqual(Image.open(out / "one_results.png").tobytes(), photo().tobytes())

    def test_a_video_that_cannot_be_read_is_named_and_nothing_is_written(self):
        (clip := self.folder / "clip.mp4").write_bytes(b"no video" * 99)
        words = "run", "yolo", plain(), clip, "-o", self.folder / "out"
        self.assertIn(f"Cannot read the video {clip}", commands.refusal(*words))
        self.assertEmpty(list(self.folder.glob("out/*")))

    @parameterized.parameters(
        ("yolo26", "detect", "--end2end", {"nms": False}),
        ("yolo11", "segment", "--batch=2", {"batch": 2}),
        ("shallow yolo26", "pose", "--imgsz=64", {"imgsz": 64}),
        ("yolov8", "classify", "--batch=1", {}),
    )
    def test_the_tensors_are_those_of_ultralytics_own_export(self, family, task, flag, settings):
        model = small_yolo.write_trained(self.folder / "m.pt", family, task, 2, width=0.125)
        images = shapes.write_photos(self.folder / "images", 2, 96)
        words = "--model", model, "--images", images, "--until=onnx", "-o", self.folder / "m.onnx"
        commands.succeeding("export", "yolo", *words, flag, "--skip-check")
        ours = enginesmith.load(self.folder / "m.onnx")
        inputs = {
            "images": np.random.default_rng(0).random(ours.inputs["images"].shape, np.float32)
        }
        theirs = OnnxRuntime(Path(peer.exported(model, self.folder / "theirs", **settings)))(inputs)
        self.assertEqual(list(ours.outputs), list(theirs))
        for name, found in ours(inputs).items():  # Near ties come in any order.
            np.testing.assert_allclose(np.sort(found, None), np.sort(theirs[name], None), atol=1e-3)
            if flag != "--end2end":
                np.testing.assert_allclose(found, theirs[name], atol=1e-3)

    @parameterized.parameters(
        ("--camera=321x180 --pixels=nv12", "odd side"),
        ("--conf=0.5", "need --nms"),
        ("--imgsz=100", "multiple of 32"),
        ("--imgsz=64000", "the limit is 4096"),
        ("--end2end", "is for YOLO26"),
        ("--nms --conf=1", "finds nothing in any sample"),
        ("--nms --max-det=4000", "TensorRT sorts 3840"),
        ("--limit=map_loss=0.1 --until=onnx", "a second graph"),
    )
    def test_wrong_flags_are_explained(self, flags, cause):
        words = "--model", trained()[0], "--data", trained()[1], "-o", self.folder / "m.onnx"
        self.assertIn(cause, commands.refusal("export", "yolo", *words, *flags.split()))
