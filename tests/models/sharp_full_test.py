"""SHARP at its published size, with seeded weights: 2.8 GB, and minutes for one pass."""

from pathlib import Path

from absl.testing import absltest

from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.sharp.recipe import sharp_recipe
from enginesmith.tests.support import commands, sharp_reference


class SharpFullTest(absltest.TestCase):
    def test_it_matches_the_reference_with_no_configuration(self):
        folder = Path(self.create_tempdir())
        checkpoint = sharp_reference.write_checkpoint("full", folder / "full.pt")
        self.addCleanup(checkpoint.unlink)
        words = ("export", "sharp", "-c", checkpoint, "-o", folder / "m.onnx")
        self.assertIn("2.6 GB of weights", commands.refusal(*words, "--no-external-data"))
        recipe = sharp_recipe(checkpoint)
        outputs = PyTorch(recipe.module, recipe.outputs)(recipe.samples[0].inputs)
        errors = sharp_reference.worst_errors("full", outputs)
        print(errors)
        for output, error in errors.items():
            self.assertLess(error, sharp_reference.LIMITS[output], output)
