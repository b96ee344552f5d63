from pathlib import Path

import numpy as np
from absl.testing import absltest
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files, read_frames, read_rgb

GREY = np.arange(0, 240, 20, dtype=np.uint8).reshape(3, 4)
RGB = np.stack([GREY] * 3, axis=2)


class ImagesTest(absltest.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def test_every_way_of_saving_gives_the_same_pixels(self):
        turned = Image.Exif()
        turned[0x0112] = 6
        Image.fromarray(GREY).save(self.folder / "grey.PNG")
        Image.fromarray(GREY.astype(np.uint16) * 257).save(self.folder / "deep.png")
        Image.fromarray(RGB).convert("RGBA").save(self.folder / "alpha.tif")
        Image.fromarray(np.rot90(RGB)).save(self.folder / "tourné.png", exif=turned)
        files = image_files([self.folder])
        self.assertLen(files, 4)
        for path in files:
            np.testing.assert_array_equal(read_rgb(path), RGB, path.name)

    def test_bad_files_and_empty_folders_are_named(self):
        with self.assertRaisesRegex(InputError, "holds no images"):
            image_files([self.folder])
        (self.folder / "a.png").write_text("not a picture")
        with self.assertRaisesRegex(InputError, "a.png"):
            read_rgb(self.folder / "a.png")

    def test_a_huge_image_is_refused_from_its_header(self):
        (self.folder / "a.pgm").write_bytes(b"P5 13000 13000 255 ")
        with self.assertRaisesRegex(InputError, "more than 150,000,000 pixels"):
            read_rgb(self.folder / "a.pgm")

    def test_a_page_with_no_background_is_read_on_white(self):
        path = Path(self.create_tempdir(), "page.png")
        Image.fromarray(np.array([[[0, 0, 0, 0], [9, 9, 9, 255]]], np.uint8)).save(path)
        ((pixels, count),) = read_frames(path)
        self.assertEqual((pixels[0, :, 0].tolist(), count), ([255, 9], 1))

    def test_an_uncompressed_tiff_is_turned_upright_in_every_mode(self):
        for orientation, stored in (
            (3, np.rot90(GREY, 2)),
            (6, np.rot90(GREY)),
            (8, np.rot90(GREY, 3)),
        ):
            for mode in ("L", "RGB", "RGBA"):
                Image.fromarray(stored).convert(mode).save(
                    self.folder / "a.tif", tiffinfo={0x0112: orientation}
                )
                np.testing.assert_array_equal(read_rgb(self.folder / "a.tif"), RGB, mode)
                np.testing.assert_array_equal(next(read_frames(self.folder / "a.tif"))[0], RGB)

    def test_a_search_follows_links_once_and_skips_hidden_folders(self):
        for name in ("set/dog/1.png", "set/.cache/2.png", "elsewhere/3.png"):
            self.create_tempfile(str(self.folder / name))
        (self.folder / "set/cat").symlink_to(self.folder / "elsewhere")
        (self.folder / "set/dog/up").symlink_to(self.folder / "set")
        found = image_files([self.folder / "set"], recursive=True)
        self.assertEqual(
            [f"{file.parent.name}/{file.name}" for file in found], ["cat/3.png", "dog/1.png"]
        )
