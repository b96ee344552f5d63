from pathlib import Path

import numpy as np
from absl.testing import parameterized
from polygraphy.json import to_json

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.samples import read_samples, reshaped

SPECS = {"x": TensorSpec(np.dtype("float32"), ("batch", 2))}
X = np.array([[1, 2], [3, 4]], np.float32)


class SamplesTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def test_a_folder_gives_its_npz_files_in_order_whatever_their_case(self):
        for name, factor in (("b.NPZ", 2), ("a.npz", 1)):
            with (self.folder / name).open("wb") as file:
                np.savez(file, x=X * factor)
        (self.folder / "._a.npz").write_bytes(b"a Mac's resource fork")
        found = read_samples([self.folder], SPECS)
        self.assertEqual([sample.inputs["x"][0, 0] for sample in found], [1, 2])

    @parameterized.parameters("utf-8", "utf-8-sig", "utf-16")
    def test_polygraphy_json_reads_as_windows_saves_it(self, encoding):
        path = self.folder / "inputs.json"
        path.write_text(to_json([{"x": X}, {"x": X}]), encoding=encoding, newline="\r\n")
        found = read_samples([path], SPECS)
        self.assertLen(found, 2)
        np.testing.assert_array_equal(found[1].inputs["x"], X)

    @parameterized.parameters(
        ({"y": X}, "missing the input 'x'; it has y"),
        ({"x": X[:, :1]}, r"shape \(2, 1\); the model takes float32 \(batch, 2\)"),
        ({"x": X[0]}, "has shape"),
        ({"x": X.astype(float)}, "has type float64"),
        ({"x": np.array([print])}, "neither an .npz"),
    )
    def test_a_sample_that_does_not_fit_is_named(self, arrays, message):
        np.savez(self.folder / "bad.npz", **arrays)
        with self.assertRaisesRegex(InputError, message) as raised:
            read_samples([self.folder], SPECS)
        self.assertIn("bad.npz", str(raised.exception))

    def test_no_samples_is_an_error(self):
        with self.assertRaisesRegex(InputError, "no samples"):
            read_samples([self.folder], SPECS)

    def test_reshaping_cuts_and_repeats(self):
        found = reshaped(Sample("s", {"x": X}), {"x": (3, 1)})
        self.assertEqual(found.inputs["x"].tolist(), [[1], [3], [1]])
