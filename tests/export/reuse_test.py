"""A later run among an export's files: which it may take, and which it removes."""

import functools
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import onnx
from absl.testing import absltest

import enginesmith
from enginesmith.common.graph import testing
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import graph
from enginesmith.tests.support.small_modules import ModuleCase, recipe


def linear(seed):
    return recipe(lambda x, layer: layer(x), seed=seed, exporter="torchscript")


@functools.cache
def first_export():
    output = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value), "m.onnx")
    return enginesmith.export_recipe(linear(0), enginesmith.ExportOptions(output)).path.parent


class ExportedCase(ModuleCase):
    def setUp(self):
        super().setUp()
        self.enter_context(mock.patch("enginesmith.trt.machine.gpus", list))
        shutil.copytree(first_export(), self.folder, dirs_exist_ok=True)
        self.engine, self.again = self.folder / "m.engine", self.folder / "again" / "m.onnx"


class ReuseTest(ExportedCase):
    """A file that is taken in place of making one has to be this model's, and whole."""

    def reusing(self, seed=0, **files):
        return self.export(linear(seed), until="engine", output=self.again, reuse=files)

    def test_an_fp32_graph_is_not_an_fp16_one(self):
        with self.assertRaisesRegex(enginesmith.InputError, "m.onnx is FP32"):
            self.reusing(fp16=self.folder / "m.onnx")

    def test_a_graph_whose_output_has_another_type_fails(self):
        model = onnx.load(self.folder / "m.onnx")
        model.graph.node[-1].output[0] = "single"
        model.graph.node.append(onnx.helper.make_node("Cast", ["single"], ["output"], to=11))
        model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
        onnx.save(model, self.folder / "double.onnx")
        with self.assertRaisesRegex(enginesmith.GateError, "'output' is float64"):
            self.reusing(onnx=self.folder / "double.onnx")

    def test_its_own_engine_is_taken_and_another_models_is_not_with_or_without_a_report(self):
        for engine in (self.engine, shutil.copy(self.engine, self.folder / "alone.engine")):
            self.assertIn("m.engine", self.reusing(engine=engine).files)
            with self.assertRaisesRegex(enginesmith.InputError, "built from another graph"):
                self.reusing(seed=1, engine=engine)

    def test_a_cut_or_changed_or_unknown_engine_is_refused(self):
        whole, other = self.engine.read_bytes(), self.folder / "other.engine"
        for path, content, cause in (
            (other, whole[:-100], "cut short"),
            (
                other,
                whole.replace(b"enginesmith", b"somebodyels"),
                "does not say what it was built",
            ),
            (self.engine, whole[:-1] + bytes([whole[-1] ^ 1]), "has changed"),
        ):
            path.write_bytes(content)
            with self.assertRaisesRegex(enginesmith.InputError, cause):
                self.reusing(engine=path)

    def test_where_no_gate_ran_nothing_says_passed_or_verified(self):
        skipped = self.export(linear(0), skip_check=True, output=self.again).path
        commands.succeeding("build", self.again, "-o", self.engine, "--max-memory=1GB")
        for report in (skipped, self.folder / "m.engine.report.json"):
            self.assertIn("<h1>NOT VERIFIED", report.with_suffix(".html").read_text())
            self.assertNotIn("VERIFIED", commands.succeeding("verify", report).out)


class StaleFilesTest(ExportedCase):
    def convert(self, source, output):
        commands.succeeding("fp16", source, "--random-samples", "-o", self.folder / output)
        return {path.name for path in self.folder.iterdir() if path.suffix in (".onnx", ".engine")}

    def test_fp16_over_an_exports_stem_removes_its_engine(self):
        other = testing.saved(self.create_tempdir("other"), graph())
        self.assertEqual(self.convert(other, "m.onnx"), {"m.onnx", "m_fp16.onnx"})

    def test_a_new_fp16_graph_removes_the_engine_of_the_old_one_and_keeps_its_source(self):
        left = self.convert(self.folder / "m.onnx", "m_fp16.onnx")
        self.assertIn("m.onnx", left)
        self.assertEqual(
            self.convert(testing.saved(self.create_tempdir("o"), graph()), "m_fp16.onnx"),
            {"m.onnx", "m_fp16.onnx"},
        )

    def test_a_reused_file_may_be_gated_in_place_and_not_replaced_by_another_stages(self):
        self.export(linear(0), reuse={"fp16": self.folder / "m_fp16.onnx"})
        (half := self.folder / "m_fp16.onnx").rename(self.folder / "n.onnx")
        with self.assertRaisesRegex(enginesmith.InputError, "own inputs"):
            self.export(
                linear(0), output=self.folder / "n.onnx", reuse={"fp16": half.with_name("n.onnx")}
            )
