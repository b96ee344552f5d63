"""Against transformers' own processor."""

import types

import numpy as np
import torch
import transformers
from absl.testing import parameterized
from scipy import ndimage

from enginesmith.models.doclayout.bundled import bundled_pages
from enginesmith.models.doclayout.pages import network_input
from enginesmith.models.doclayout.regions import regions


def seeded_outputs(seed):
    chance = np.random.default_rng(seed)
    blobs = ndimage.gaussian_filter(chance.normal(size=(1, 40, 200, 200)), (0, 0, 9, 9))
    outputs = {
        "logits": chance.normal(-1.5, 1.5, (1, 40, 5)),
        "pred_boxes": chance.uniform([0.1, 0.1, 0, 0], [0.9, 0.9, 0.5, 0.5], (1, 40, 4)),
        "order_logits": chance.normal(0, 3, (1, 40, 40)),
        "out_masks": 100 * blobs + 1,
    }
    return {name: array.astype(np.float32) for name, array in outputs.items()}


class RegionsTest(parameterized.TestCase):
    @parameterized.parameters((0, 0.5, 1584, 1224), (1, 0.3, 601, 907), (2, 0.7, 800, 800))
    def test_regions_are_those_of_the_post_processing(self, seed, threshold, height, width):
        outputs = seeded_outputs(seed)
        (wanted,) = transformers.PPDocLayoutV3ImageProcessor().post_process_object_detection(
            types.SimpleNamespace(**{name: torch.tensor(a) for name, a in outputs.items()}),
            threshold,
            [(height, width)],
        )
        found = regions(outputs, np.zeros((height, width, 3)), threshold)
        self.assertGreater(sum(len(region.polygon) > 4 for region in found), 3)
        # Two classes of one query share a place, and then either may come first.
        theirs = np.lexsort((-wanted["scores"].numpy(), wanted["order_seq"].numpy()))
        for region, index in zip(found, theirs, strict=True):
            self.assertEqual(region.label, wanted["labels"][index])
            self.assertAlmostEqual(region.score, float(wanted["scores"][index]), 5)
            np.testing.assert_allclose(region.box, wanted["boxes"][index], atol=1e-3)
            np.testing.assert_allclose(region.polygon, wanted["polygon_points"][index], atol=1e-6)

    def test_without_masks_the_outline_is_the_box(self):
        outputs = seeded_outputs(0)
        del outputs["out_masks"]
        first = regions(outputs, np.zeros((800, 800, 3)), 0.5)[0]
        self.assertEqual([*first.polygon[0], *first.polygon[2]], list(map(int, first.box)))

    def test_the_input_is_the_processors(self):
        pixels = next(bundled_pages()).pixels
        wanted = transformers.PPDocLayoutV3ImageProcessor()(pixels.astype(np.uint8))["pixel_values"]
        apart = 255 * np.abs(network_input(pixels, 800, 800) - wanted[0].numpy())
        self.assertLess(apart.max(), 2.01)
        self.assertLess(apart.mean(), 0.002)
