import copy
from pathlib import Path
from unittest import mock

from absl.testing import absltest

from enginesmith.models.stereo.checkpoint.load import STARTER, load_checkpoint
from enginesmith.models.stereo.checkpoint.stored import Checkpoint, save_checkpoint
from enginesmith.models.stereo.network.cost_volume import CostVolume
from enginesmith.models.stereo.recipe import stereo_recipe
from enginesmith.models.stereo.settings import StereoSettings


class NormalizingTest(absltest.TestCase):
    def chosen(self, network):
        path = Path(self.create_tempdir()) / "silent.safetensors"
        save_checkpoint(Checkpoint(network, {}), path)
        recipe = stereo_recipe(str(path), StereoSettings(64, 128, 32, 1))
        self.assertIn("as measured", recipe.notes[0])
        return recipe.module.network.volume.normalize

    def test_the_starter_is_found_to_need_it_whatever_its_structure_says(self):
        network = load_checkpoint(str(STARTER))[0].network
        network.volume.normalize = False
        self.assertTrue(self.chosen(network))

    def test_a_network_that_is_right_only_without_it_is_found_out(self):
        """The starter stands in for one, with the flag's meaning turned round."""
        forward = CostVolume.forward

        def inverted(volume, *arguments):
            volume = copy.copy(volume)
            volume.normalize = not volume.normalize
            return forward(volume, *arguments)

        with mock.patch.object(CostVolume, "forward", inverted):
            self.assertFalse(self.chosen(load_checkpoint(str(STARTER))[0].network))
