import itertools

import cv2
import numpy as np
import torch
from absl.testing import parameterized
from PIL import Image
from skimage import data
from torchvision import transforms

from enginesmith.common.base.errors import InputError
from enginesmith.common.vision.camera import PIXELS, Camera
from enginesmith.common.vision.frame_input import FrameInput
from enginesmith.common.vision.preprocessing import Preprocessing

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
WAYS = (
    Preprocessing("letterbox", 32, 32),
    Preprocessing("letterbox", 200, 96, antialias=True, colours="grey"),
    Preprocessing("crop", 28, 28, 0.875, Image.Resampling.BICUBIC, **IMAGENET),
    Preprocessing("crop", 24, 40, antialias=False, colours="bgr", **IMAGENET),
    Preprocessing("stretch", 70, 30, resample=Image.Resampling.LANCZOS),
    Preprocessing("pad", 64, 64),
    Preprocessing("pad", 128, 128, colours="bgr"),
)


class PreprocessingTest(parameterized.TestCase):
    @parameterized.parameters((300, 451), (451, 300), (97, 64), (20, 31), (256, 259))
    def test_a_crop_is_torchvisions(self, height, width):
        photo = Image.fromarray(data.chelsea()).resize((width, height))
        steps = transforms.Resize(64), transforms.CenterCrop(56), transforms.ToTensor()
        theirs = transforms.Compose([*steps, transforms.Normalize(**IMAGENET)])(photo)
        ours = Preprocessing("crop", 56, 56, share=56 / 64, **IMAGENET)(np.asarray(photo))
        np.testing.assert_allclose(ours[0], theirs, atol=1e-6)

    def test_a_letterbox_centres_the_photo_on_grey(self):
        how = Preprocessing("letterbox", 8, 8)
        fitted = how.fitted(np.zeros((20, 40, 3), np.uint8))
        self.assertEqual(fitted[:, 0, 0].tolist(), [114, 114, 0, 0, 0, 0, 114, 114])
        self.assertEqual(
            how.placement(20, 40).in_photo(np.array([0, 2, 8, 6])).tolist(), [0, 0, 40, 20]
        )

    @parameterized.parameters(
        ({"fit": "squash"}, "fit is stretch"),
        ({"width": 0}, "are positive"),
        ({"std": (1, 0, 1)}, "std is over 0"),
        ({"mean": (0.5, 0.5)}, "one for each channel"),
        ({"resample": "bicubic"}, "resample is one of"),
    )
    def test_a_wrong_field_is_named(self, fields, cause):
        with self.assertRaisesRegex(InputError, cause):
            Preprocessing(**{"fit": "crop", "height": 8, "width": 8} | fields)


class CameraTest(parameterized.TestCase):
    @parameterized.parameters(itertools.product(PIXELS, WAYS, ((90, 50), (34, 76))))
    def test_the_layers_differ_from_the_hosts_libraries_only_by_their_rounding(
        self, pixels, how, size
    ):
        camera = Camera(*size, pixels)
        frames = np.random.default_rng(0).integers(0, 256, (2, *camera.shape), np.uint8)
        ours = FrameInput(camera, how)(torch.tensor(frames)).numpy()
        theirs = np.concatenate([how(camera.decoded(frame)) for frame in frames])
        self.assertEqual(ours.shape, theirs.shape)
        levels = (ours - theirs) * 255 * np.reshape(how.std, (-1, 1, 1))
        self.assertLess(np.abs(levels).max(), 2)
        self.assertLess(np.abs(levels).mean(), 0.4)

    def test_nv12_has_a_plane_of_luma_and_then_pairs_of_u_and_v(self):
        red = np.broadcast_to(np.array([255, 0, 0], np.uint8), (2, 4, 3)).copy()
        expected = [[81] * 4, [81] * 4, [90, 240] * 2]  # BT.601's table
        np.testing.assert_allclose(Camera(4, 2, "nv12").encoded(red), expected, atol=1)

    @parameterized.parameters(*PIXELS)
    def test_a_frame_shows_its_photo(self, pixels):
        photo, camera = cv2.GaussianBlur(data.astronaut(), (0, 0), 3), Camera(512, 512, pixels)
        expected = (
            cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)[:, :, None] if pixels == "grey" else photo
        )
        shown = camera.decoded(camera.checked(camera.encoded(photo)))
        self.assertLess(np.abs(shown.astype(int) - expected).mean(), 1)

    @parameterized.parameters(
        ("1281x720", "nv12", "odd side"),
        ("1280", None, "WIDTHxHEIGHT"),
        ("0x720", None, "a side has 1 to"),
        (None, "bgr", "--pixels needs it"),
        ("64x64", "yuyv", "one of rgb"),
    )
    def test_wrong_flags_are_explained(self, size, pixels, cause):
        with self.assertRaisesRegex(InputError, cause):
            Camera.parsed(size, pixels)
