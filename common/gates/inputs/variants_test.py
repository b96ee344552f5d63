import numpy as np
from absl.testing import absltest

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.inputs.probes import probes
from enginesmith.common.gates.inputs.variants import variants

RAMP = np.tile(np.linspace(0, 255, 32), (1, 3, 32, 1)).astype(np.uint8)
TEXT = {"ids": np.array([[1, 7, 8, 9, 2, *[0] * 11]]), "mask": np.array([[1] * 5 + [0] * 11])}


class VariantsTest(absltest.TestCase):
    def test_an_image_may_be_mirrored_but_a_pair_stays_a_pair(self):
        alone = [s.inputs["a"] for s in variants([Sample("", {"a": RAMP})], 16, 0)]
        self.assertEqual({bool(a[0, 0, 0, 0] < a[0, 0, 0, -1]) for a in alone}, {True, False})
        self.assertEqual({(a.dtype, a.shape) for a in alone}, {(RAMP.dtype, RAMP.shape)})
        for pair in variants([Sample("", {"left": RAMP, "right": RAMP})], 16, 0):
            np.testing.assert_array_equal(pair.inputs["left"], pair.inputs["right"])
            self.assertTrue((np.diff(pair.inputs["left"].astype(int)) >= 0).all())

    def test_a_text_gets_other_lengths_and_keeps_its_ends_and_its_padding(self):
        lengths = set()
        for text in variants([Sample("", TEXT)], 16, 0):
            ids, length = text.inputs["ids"][0], text.inputs["mask"].sum()
            self.assertEqual((ids[0], ids[length - 1], ids[length:].any()), (1, 2, False))
            self.assertContainsSubset(ids[1 : length - 1], [7, 8, 9])
            lengths.add(length)
        self.assertGreater(len(lengths), 4)

    def test_the_probes_of_a_photo_and_a_setting(self):
        found = probes([Sample("", {"photo": RAMP, "focal": np.float32([1.5])})])
        values = {probe.name: np.unique(probe.inputs["photo"]).tolist() for probe in found}
        self.assertEqual(values["saturated values"], [0, 255])
        self.assertCountEqual(values.values(), [[0], [0, 255], [255], [127]])
        self.assertEqual({probe.inputs["focal"].item() for probe in found}, {1.5})

    def test_a_mask_that_marks_the_padding_still_does_in_each_variant(self):
        inputs = {"ids": TEXT["ids"], "key_padding_mask": TEXT["mask"] == 0}
        for text in variants([Sample("", inputs)], 8, 0):
            np.testing.assert_array_equal(text.inputs["key_padding_mask"], text.inputs["ids"] == 0)

    def test_the_image_index_of_a_box_is_not_taken_to_the_boxs_own_ends(self):
        boxes = np.float32([[0, 2, 3, 20, 25], [0, 10, 10, 30, 18]])
        for probe in probes([Sample("", {"boxes": boxes})]):
            self.assertFalse(probe.inputs["boxes"][:, 0].any(), probe.name)
