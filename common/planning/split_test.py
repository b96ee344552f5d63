from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.graph import testing
from enginesmith.common.planning.split import split

SAMPLES = testing.noise_samples({"x": (64,)}, 8)


class SplitTest(parameterized.TestCase):
    @parameterized.parameters((1, 1), (2, 1), (4, 3), (8, 6))
    def test_the_last_quarter_judges(self, count, planning):
        found = split(SAMPLES[:count])
        self.assertEqual(found.planning, SAMPLES[:planning])
        self.assertEqual((found.judging, found.is_blind), (SAMPLES[planning:count], True))

    def test_a_copy_of_a_planning_sample_does_not_judge(self):
        self.assertEqual(split([*SAMPLES[:3], Sample("", SAMPLES[0].inputs)]).judging, [SAMPLES[2]])

    def test_a_sample_that_is_placed_by_its_size_leaves_no_share_to_prove(self):
        large = Sample("large", {"x": 5 * SAMPLES[0].inputs["x"]})
        found = split([*SAMPLES[:7], large])
        self.assertEqual((found.judging, found.is_blind), ([SAMPLES[6]], False))
