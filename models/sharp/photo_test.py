from pathlib import Path

import numpy as np
from absl.testing import parameterized
from PIL import ExifTags, Image

from enginesmith.models.sharp.photo import read_photo

Tag = ExifTags.Base
# Its diagonal is ten times that of 36x24 mm, so a millimetre of focal length is ten pixels.
PIXELS = np.dstack(np.broadcast_arrays(*np.ogrid[:240, :180:0.5], 90)).astype(np.uint8)


class PhotoTest(parameterized.TestCase):
    def saved(self, name, orientation=1, pixels=PIXELS, **tags):
        exif = Image.Exif()
        exif[Tag.Orientation] = orientation
        exif.get_ifd(ExifTags.IFD.Exif).update({Tag[key]: value for key, value in tags.items()})
        path = Path(self.create_tempdir(), name)
        Image.fromarray(pixels).save(path, exif=exif.tobytes(), quality=95)
        return path

    @parameterized.parameters(
        ({"FocalLengthIn35mmFilm": 26, "FocalLength": 4.2}, 260),
        ({"FocalLengthIn35mmFilm": 0, "FocalLength": 5.0}, 420),
        ({"FocalLength": 50.0}, 500),
        ({"FocalLength": 0.0}, 300),
        ({}, 300),
    )
    def test_the_focal_length_comes_from_exif(self, tags, pixels):
        self.assertAlmostEqual(read_photo(self.saved("p.jpg", **tags)).focal_px, pixels)

    @parameterized.parameters("sideways.HEIC", "IMG_1.JPG")
    def test_a_phones_sideways_photo_is_upright_and_keeps_its_lens(self, name):
        """Only a decoder for HEIC is installed, so that file was saved in this way beforehand."""
        path = Path(__file__).with_name(name)
        if not path.exists():
            path = self.saved(name, 6, np.rot90(PIXELS), FocalLengthIn35mmFilm=24)
        photo = read_photo(path)
        self.assertLess(np.abs(photo.pixels - PIXELS).mean(), 2)
        self.assertAlmostEqual(photo.inputs()["disparity_factor"].item(), 240 / 360)

    def test_a_given_focal_length_wins(self):
        self.assertEqual(read_photo(self.saved("p.jpg", FocalLength=50.0), 123).focal_px, 123)
