"""timm's ResNet-18, with real weights, which does not fit at 8 bits, through the real converter."""

import json
import os
from pathlib import Path

from absl.testing import absltest

from enginesmith.tests.imx import photos
from enginesmith.tests.support import commands

# Per cent. The gate itself passes from 80, and the last two stages simply set to 4 bits give 75.
LEAST_AGREEMENT = 87


class ResnetTest(absltest.TestCase):
    def test_32_photos_and_the_default_limits_give_a_package(self):
        folder, model = Path(self.create_tempdir()), Path(os.environ["RESNET_CONFIG"]).parent
        images = photos.write_photos(folder / "photos", 32)
        words = ("export", "imx", "-m", model, "--images", images, "-o", folder, "--json")
        report = json.loads(commands.succeeding(*words).out)
        print(report["gates"], report["tables"])
        self.assertIn("packerOut.zip", report["files"])
        self.assertGreater(100 - report["gates"][0]["figures"][0]["value"], LEAST_AGREEMENT)
