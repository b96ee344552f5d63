import numpy as np
from absl.testing import parameterized
from skimage import data

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.inputs.independence import proven_share
from enginesmith.common.graph.testing import noise, noise_samples


class IndependenceTest(parameterized.TestCase):
    @parameterized.parameters((1, None), (4, None), (8, 0.68), (29, 0.9), (59, 0.95))
    def test_the_share_is_the_clopper_pearson_bound(self, count, share):
        self.assertEqual(proven_share(noise_samples({"x": (2, 64)}, count)), share)

    def test_samples_that_made_the_file_prove_nothing(self):
        samples = noise_samples({"x": (2, 64)}, 32)
        self.assertEqual(proven_share(samples, samples[:24]), 0.68)

    def test_copies_neighbouring_frames_and_crops_count_once(self):
        first, photo = noise(0, 2, 64), data.coffee().transpose(2, 0, 1)[None]
        for arrays in (
            [first] * 30,
            [first + noise(seed, 2, 64, scale=0.1) for seed in range(30)],
            [photo[..., 5 * i : 5 * i + 224, 12 * i : 12 * i + 224] for i in range(30)],
        ):
            self.assertIsNone(proven_share([Sample("", {"x": np.array(a)}) for a in arrays]))
