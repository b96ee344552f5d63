import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import judge, record
from enginesmith.common.gates.metrics import relative_error

CHANCE = np.random.default_rng(0)


def pixels(*shape):
    return CHANCE.uniform(5, 640, shape)


def scores(*shape):
    return CHANCE.uniform(0, 1, shape) ** 8


def signed(*shape):
    return CHANCE.standard_normal(shape)


def figure(make, change):
    """The gate's error over four results of `make`, when the file gives `change` of each."""
    samples = [Sample(str(index), {"y": make().astype(np.float32)}) for index in range(4)]
    cases = record(dict, samples, "")
    found = judge("", "", cases, lambda given: {"y": change(given["y"])}, [relative_error(1)])
    return found.gate.figures[0].value, cases


def keypoints():
    points = np.concatenate([pixels(1, 17, 2, 50), scores(1, 17, 1, 50)], 2).reshape(1, 51, 50)
    return np.concatenate([pixels(1, 4, 50), scores(1, 1, 50), points], 1)


JOINED = {
    "yolo": (lambda: np.hstack([pixels(1, 4, 60), scores(1, 80, 60)]), np.s_[:, 4:]),
    "rows": (lambda: np.dstack([pixels(1, 60, 4), scores(1, 60, 3)]), np.s_[..., 4:]),
    "one box": (lambda: np.hstack([pixels(1, 4), scores(1, 1)]), np.s_[:, 4:]),
    "flat": (lambda: np.hstack([pixels(1, 400), scores(1, 100)]), np.s_[:, 400:]),
    "keypoints": (keypoints, np.s_[:, 7::3]),
    "masks": (lambda: np.hstack([pixels(9, 4), scores(9, 2), signed(9, 32)]), np.s_[:, 6:]),
    "their scores": (lambda: np.hstack([pixels(9, 4), scores(9, 2), signed(9, 32)]), np.s_[:, 4:6]),
    "class last": (lambda: np.hstack([pixels(9, 4), scores(9, 1), pixels(9, 1) // 8]), np.s_[:, 4]),
    "depth": (lambda: np.hstack([pixels(1, 1, 8, 8) * 9, signed(1, 3, 8, 8)]), np.s_[:, 1:]),
    "pose": (lambda: np.hstack([signed(2, 3) * 900, signed(2, 4) / 2]), np.s_[:, 3:]),
    "quality": (lambda: np.hstack([signed(8, 512), scores(8, 1)]), np.s_[:, 512:]),
}


def outliers():
    return signed(1, 12, 96) * np.where(np.isin(np.arange(96), (17, 40, 77)), 200, 1)


def softmax():
    chances = np.exp(signed(6, 5) + np.array([9, 0, 0, 0, 0]))
    return chances / chances.sum(1, keepdims=True)


WHOLE = {
    "logits": lambda: signed(1, 1000) * 3 - 5,
    "two logits": lambda: signed(1, 2),
    "outliers": outliers,
    "one outlier": lambda: signed(8, 64) * np.where(np.arange(64) == 30, 200, 1),
    "dead channels": lambda: np.abs(signed(4, 64)) * np.where(np.arange(64) % 13 == 5, 1e-4, 2),
    "softmax": softmax,
}


class ScalesTest(parameterized.TestCase):
    @parameterized.parameters(*JOINED)
    def test_a_tenth_of_the_small_part_is_an_error_of_a_tenth(self, kind):
        make, small = JOINED[kind]

        def change(array):
            array = array.copy()
            array[small] *= 0.9
            return array

        self.assertBetween(figure(make, change)[0], 0.09, 0.101)
        self.assertLess(figure(make, lambda array: array.astype(np.float16))[0], 1e-3)

    @parameterized.parameters(*WHOLE)
    def test_logits_and_embeddings_are_judged_whole(self, kind):
        def change(array):
            return array + 0.005 * np.sqrt(np.mean(array**2)) * np.sign(signed(*array.shape))

        found, cases = figure(WHOLE[kind], change)
        self.assertAlmostEqual(found, 0.005, places=5)
        self.assertEmpty(list(cases[0].scales.remarks()))

    def test_the_scores_of_an_empty_frame_need_no_digits(self):
        gains = iter((1, 1, 1e-7, 1))

        def frame():
            return np.hstack([pixels(1, 4, 60), scores(1, 3, 60) * next(gains)])

        self.assertLess(figure(frame, lambda array: array.astype(np.float16))[0], 1e-3)
