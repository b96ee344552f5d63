from pathlib import Path

import numpy as np
from absl.testing import parameterized
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.yolo.dataset import Dataset
from enginesmith.models.imx.card import Card, Framing
from enginesmith.models.imx.quantisation import calibration


class DatasetTest(parameterized.TestCase):
    def setUp(self):
        self.root = Path(self.create_tempdir()) / "données"
        self.files = [self.root / "valid" / "images" / f"{shade}.PNG" for shade in range(8)]
        self.files[0].parent.mkdir(parents=True)
        for shade, file in enumerate(self.files):
            Image.new("L", (40, 20), 10 * shade).save(file)
        lines = [f"./valid/images/{file.name}\r\n\r\n" for file in self.files]
        (self.root / "val.txt").write_text("".join(lines), encoding="utf-8-sig")
        (self.root / "windows.txt").write_text("".join(lines).replace("/", "\\"))

    def read(self, text):
        (self.root / "data.yaml").write_bytes(text.encode())
        return [file.resolve() for file in Dataset(self.root / "data.yaml").images()]

    @parameterized.parameters(
        "train: nowhere\nval: valid/images",
        "\ufeff\r\npath: données\r\n\r\nval: valid\\images\r\ndownload: exit 1\r\n",
        "val: ../valid/images",
        "train: [valid]",
        "val: val.txt",
        "val: windows.txt",
        "path: .\\valid\nval: images",
    )
    def test_each_usual_layout_gives_the_same_images(self, text):
        self.assertEqual(self.read(text), [file.resolve() for file in self.files])

    @parameterized.parameters(
        ("val: [", "not valid YAML"),
        ("names: [a]", "under `val` or `train`"),
        ("val: 2024-13-45", "2024-13-45 does not exist"),
        ("val: {a: b}", "as paths, not as {'a': 'b'}"),
        ("val: valid\npath: [a]", "`path` must be a folder's name"),
        ("val: other", "other does not exist"),
        ("val: !!python/object/apply:os.getcwd []", "must name its images"),
    )
    def test_another_file_is_explained(self, text, cause):
        with self.assertRaisesRegex(InputError, cause):
            self.read(text)

    def test_no_view_of_a_held_out_photo_calibrates_even_if_it_is_given_twice(self):
        card = Card("classify", Framing("crop", 8, 8))
        images = calibration.from_photos(self.files + self.files[3:], card)
        self.assertEqual(np.unique(images.held_out).tolist(), [30, 70])
        self.assertEqual(np.unique(images.varied).tolist(), [0, 10, 20, 40, 50, 60])
