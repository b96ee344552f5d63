import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.contract import AXES_KEY
from enginesmith.trt.options import EngineOptions
from enginesmith.trt.profiles import at_the_ends, profile_for, resolve_profiles

FLOAT = np.dtype("float32")
INPUTS = {"x": TensorSpec(FLOAT, ("batch", 3)), "k": TensorSpec(FLOAT, (1,))}
SMALL, LARGE = {"x": ((1, 3), (2, 3), (4, 3))}, {"x": ((4, 3), (8, 3), (8, 3))}


class ProfilesTest(parameterized.TestCase):
    def test_shapes_beat_an_axis_and_an_axis_beats_the_recipe(self):
        stored = {AXES_KEY: '{"batch": [1, 2, 4]}'}
        self.assertEqual(resolve_profiles(INPUTS, stored, EngineOptions()), [SMALL])
        self.assertEqual(
            resolve_profiles(INPUTS, stored, EngineOptions(axes={"batch": (4, 8, 8)})), [LARGE]
        )
        both = EngineOptions(profiles=(SMALL, LARGE), axes={"batch": (9, 9, 9)})
        self.assertEqual(resolve_profiles(INPUTS, stored, both), [SMALL, LARGE])

    @parameterized.parameters(
        (EngineOptions(), "dynamic axis with no range. Give --axis batch="),
        (EngineOptions(axes={"time": (1, 1, 1)}), "no such axis"),
        (EngineOptions(axes={"batch": (4, 2, 8)}), "must rise"),
        (EngineOptions(profiles=({"z": SMALL["x"]},)), "inputs are x, k"),
        (EngineOptions(profiles=({"x": ((1, 4),) * 3},)), "1x4 does not fit"),
    )
    def test_a_range_that_cannot_be_used_is_refused(self, options, message):
        with self.assertRaisesRegex(InputError, message):
            resolve_profiles(INPUTS, {}, options)

    def test_an_input_goes_to_the_first_profile_that_admits_it(self):
        self.assertEqual([profile_for([SMALL, LARGE], {"x": (n, 3)}) for n in (1, 4, 5)], [0, 0, 1])
        with self.assertRaisesRegex(InputError, "4x3 to 8x3; the input is x 9x3"):
            profile_for([SMALL, LARGE], {"x": (9, 3)})

    def test_each_end_of_each_profile_is_tried_once(self):
        ends = at_the_ends(Sample("s", {"x": np.ones((2, 3))}), [SMALL, LARGE])
        self.assertEqual([len(sample.inputs["x"]) for sample in ends], [1, 2, 4, 8])
