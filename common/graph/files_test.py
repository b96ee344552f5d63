import resource
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from absl.testing import absltest

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph import files, testing

WEIGHT = testing.noise(0, 32, 32)


class FilesTest(absltest.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir(), "model")
        self.folder.mkdir()
        self.path = self.folder / "m.onnx"
        model = testing.proto("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", w=WEIGHT)
        onnx.save(model, self.path, save_as_external_data=True, location="w.bin")

    def relocate(self, location):
        model = onnx.load(self.path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        self.path.write_bytes(model.SerializeToString())

    def test_a_small_model_is_saved_as_one_file_wherever_its_weights_were(self):
        target = self.folder.parent / "one.onnx"
        self.assertEqual(files.save_model(files.load_model(self.path), target), [target])
        np.testing.assert_array_equal(
            onnx.numpy_helper.to_array(onnx.load(target).graph.initializer[0]), WEIGHT
        )

    def test_a_model_may_have_more_external_weights_than_files_may_be_open(self):
        weights = {f"w{index}": WEIGHT + index for index in range(200)}
        text = f"g (float[32,32] x) => (float[32,32] y) {{ y = Sum(x, {', '.join(weights)}) }}"
        onnx.save(testing.proto(text, **weights), self.path, save_as_external_data=True)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, limits[1]))
        for name, value in files.load_model(self.path).graph.initializers.items():
            np.testing.assert_array_equal(value.const_value.numpy(), weights[name])

    def test_weights_that_are_a_hard_link_are_refused_with_the_remedy(self):
        (self.folder / "backup.bin").hardlink_to(self.folder / "w.bin")
        with self.assertRaisesRegex(InputError, "'w.bin', which is a hard link.*copy"):
            files.load_model(self.path)

    def test_a_model_past_the_limit_gets_a_data_file(self):
        target = self.folder.parent / "two.onnx"
        with mock.patch.object(files, "LARGEST_SINGLE_FILE", 100):
            written = files.save_model(files.load_model(self.path), target)
        self.assertEqual([path.name for path in written], ["two.onnx.data", "two.onnx"])
        onnx.checker.check_model(target)

    def test_a_save_leaves_a_view_of_a_mapped_weight_as_it_was(self):
        model = files.load_model(self.path)
        view = model.graph.initializers["w"].const_value.numpy()
        for largest in (files.LARGEST_SINGLE_FILE, 100):
            with mock.patch.object(files, "LARGEST_SINGLE_FILE", largest):
                files.save_model(model, self.folder.parent / "copy.onnx")
        np.testing.assert_array_equal(view, WEIGHT)

    def test_missing_and_truncated_data_are_told_apart(self):
        (self.folder / "w.bin").write_bytes(b"short")
        with self.assertRaisesRegex(InputError, "truncated"):
            files.load_model(self.path)
        (self.folder / "w.bin").unlink()
        with self.assertRaisesRegex(InputError, "'w.bin', which is missing"):
            files.load_model(self.path)

    def test_data_outside_the_folder_is_not_read(self):
        outside = (self.folder / "w.bin").rename(self.folder.parent / "w.bin")
        (self.folder / "link.bin").symlink_to(outside)
        for location in ("../w.bin", str(outside), "link.bin"):
            self.relocate(location)
            with self.assertRaisesRegex(InputError, "outside the model's folder"):
                files.load_model(self.path)

    def test_other_files_are_not_onnx(self):
        for content, cause in (
            (b"", "no graph"),
            (b"\xff" * 99, ""),
            (b"version https://git-lfs.github", "LFS"),
        ):
            self.path.write_bytes(content)
            with self.assertRaisesRegex(InputError, f"not an ONNX file.*{cause}"):
                files.load_model(self.path)

    def test_bodies_nested_past_the_limit_are_refused(self):
        body = "y = Identity(x)"
        for _ in range(17):
            other = "else_branch = e () => (float y) { y = Identity(x) }"
            body = f"y = If(c) <then_branch = t () => (float y) {{ {body} }}, {other}>"
        model = testing.proto(f"g (float x, bool c) => (float y) {{ {body} }}")
        with self.assertRaisesRegex(InputError, "more than 16 deep"):
            files.load_model(testing.saved(self.create_tempdir().full_path, model))
