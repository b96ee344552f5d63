"""What the tests of SHARP's `small` reference start from."""

import tempfile
from pathlib import Path

from absl.testing import absltest, parameterized
from PIL import Image
from skimage import data

from enginesmith.tests.support import commands, sharp_reference

SMALL = sharp_reference.DATA / "small"


class SmallSharpCase(parameterized.TestCase):
    """`words` export it, and `graph` is a place for the result that the tests share."""

    @classmethod
    def setUpClass(cls) -> None:
        shared = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        cls.checkpoint = sharp_reference.write_checkpoint("small", shared / "small.pt")
        cls.words = ("export", "sharp", "--config", SMALL / "config.json", "-c", cls.checkpoint)
        Image.fromarray(data.astronaut()).save(photo := shared / "photo.png")
        cls.words += ("--input-image", photo)  # Each further one takes minutes.
        cls.graph = shared / "out" / "sharp.onnx"

    def setUp(self) -> None:
        self.folder = Path(self.create_tempdir())

    def refusal(self, *flags: object) -> str:
        return commands.refusal(*self.words, "-o", self.folder / "m.onnx", *flags)
