"""A tiny PP-DocLayoutV3 with seeded weights, through the command."""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
import transformers
from absl.testing import absltest
from PIL import Image

import enginesmith
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.models.doclayout import conventions, network
from enginesmith.models.doclayout.bundled import bundled_pages
from enginesmith.models.doclayout.pages import network_input
from enginesmith.tests.support import commands, seeded_doclayout, tiny_models

OUTPUTS = ["logits", "pred_boxes", "order_logits", "out_masks"]
SMALL = 192  # The input's side, where no size and no rounding to FP16 is at stake


def sides(value):
    return [side.dim_param or side.dim_value for side in value.type.tensor_type.shape.dim]


class DocLayoutTest(absltest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.shared = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        cls.model = seeded_doclayout.write_model(cls.shared / "model", **seeded_doclayout.TINY)
        cls.pages = [Image.fromarray(page.pixels.astype(np.uint8)) for page in bundled_pages()]
        cls.detector = transformers.PPDocLayoutV3ForObjectDetection.from_pretrained(cls.model)
        cls.graph = cls.shared / "m.onnx"
        words = ("export", "doclayout", "--model", cls.model, "--output", cls.graph, "--fp16")
        for number in (0, 1):  # The other exports have the bundled pages.
            cls.pages[number].copy().save(page := cls.shared / f"{number}.png")
            words += "--images", page
        cls.report = json.loads(commands.succeeding(*words, "--json").out)

    def setUp(self):
        self.folder = Path(self.create_tempdir("mes pages é"))

    def export(self, *flags, model=None):
        words = "export", "doclayout", "--model", model or self.model
        with mock.patch.object(conventions, "SIDE", SMALL):
            return commands.enginesmith(*words, "-o", self.folder / "m.onnx", *flags)

    def assert_is_the_model(self, path, outputs, side):
        model = onnx.shape_inference.infer_shapes(onnx.load(path))
        types = {value.type.tensor_type.elem_type for value in model.graph.value_info}
        types |= {weight.data_type for weight in model.graph.initializer}
        self.assertNotIn(onnx.TensorProto.DOUBLE, types)
        run = OnnxRuntime(path)
        inputs = np.stack([network_input(np.float32(p), side, side) for p in self.pages])
        with torch.no_grad():
            wanted = type(self).detector(pixel_values=torch.tensor(inputs))
        for batch in (1, 2, 4):
            found = run({"pixel_values": inputs[:batch]})
            self.assertEqual(list(found), outputs)
            for name in ("logits", "pred_boxes"):  # Sorted, since near-ties may change rows.
                ours, theirs = (np.sort(a, axis=1) for a in (found[name], wanted[name][:batch]))
                np.testing.assert_allclose(ours, theirs, atol=2e-3)

    def test_a_folder_goes_through_to_an_engine_with_a_batch_range(self):
        self.assertEqual([g["status"] for g in self.report["gates"][:2]], ["passed", "passed"])
        self.assertGreaterEqual(self.report["precision"]["fp16_share"], 0.9)
        (profile,) = self.report["engine"]["profiles"]
        self.assertEqual([shape[0] for shape in profile["pixel_values"]], [1, 1, 4])
        model = onnx.load(self.graph)
        self.assertEqual(model.opset_import[0].version, 17)
        self.assertEqual(sides(model.graph.input[0]), ["batch", 3, 800, 800])
        self.assertEqual(
            [sides(value) for value in model.graph.output],
            [["batch", 24, 25], ["batch", 24, 4], ["batch", 24, 24], ["batch", 24, 200, 200]],
        )
        self.assert_is_the_model(self.graph, OUTPUTS, 800)

    def test_the_other_exporter_is_right_at_each_batch_size_without_the_masks(self):
        outcome = self.export(
            "--dynamo", "--opset=16", "--no-masks", "--until=onnx", "--skip-check"
        )
        self.assertEqual((outcome.status, outcome.out.count("NOT RUN")), (0, 1), outcome.err)
        self.assert_is_the_model(self.folder / "m.onnx", OUTPUTS[:3], SMALL)

    def test_a_model_whose_boxes_need_no_masks_loses_the_whole_mask_branch(self):
        model = shutil.copytree(self.model, self.folder / "plain")
        config = json.loads((model / "config.json").read_text())
        (model / "config.json").write_text(json.dumps(config | {"mask_enhanced": False}))
        self.pages[0].save(self.folder / "page.PDF")
        flags = "--no-masks", "--static-batch", "--until=onnx", "--images", self.folder / "page.PDF"
        outcome = self.export(*flags, model=model)
        self.assertEqual(outcome.status, 0, outcome.err)
        graph = onnx.load(self.folder / "m.onnx").graph
        self.assertEqual(sides(graph.input[0]), [1, 3, SMALL, SMALL])
        self.assertEmpty([node.name for node in graph.node if "mask" in node.name])

    def test_a_graph_that_is_not_transformers_model_fails_its_gate(self):
        with mock.patch.object(network.Refine, "forward", lambda _, boxes, step: 0.99 * boxes):
            outcome = self.export("--until=onnx", "--static-batch")
        self.assertEqual((outcome.status, (self.folder / "m.onnx").exists()), (1, False))
        self.assertIn("onnx_box_px", outcome.err)

    def test_run_reads_every_page_of_every_kind_of_file(self):
        first, second = self.pages[:2]
        first.save(self.folder / "a.PNG")
        first.convert("L").save(self.folder / "a.jpg")
        first.save(self.folder / "scan.tiff", save_all=True, append_images=[second])
        first.save(self.folder / "book.pdf", save_all=True, append_images=[second], resolution=144)
        alone = shutil.copy(self.graph, self.create_tempdir())
        commands.succeeding("run", "doclayout", alone, self.folder, "-o", self.folder / "out")
        results = {p.stem: json.loads(p.read_text()) for p in (self.folder / "out").glob("*.json")}
        stems = ["a", "a_2", "book_page1", "book_page2", "scan_page1", "scan_page2"]
        self.assertEqual(sorted(results), sorted(f"{stem}_layout" for stem in stems))
        regions = results["a_layout"]["regions"]
        self.assertEqual(regions, results["scan_page1_layout"]["regions"])
        predicted = enginesmith.load(alone).predict(self.folder / "scan.tiff", number=2)["regions"]
        self.assertEqual(json.loads(json.dumps(predicted)), results["scan_page2_layout"]["regions"])
        self.assertNotEqual(regions, results["scan_page2_layout"]["regions"])
        self.assertEqual([region["order"] for region in regions], list(range(1, len(regions) + 1)))
        self.assertEqual(regions[0]["label"], f"class {regions[0]['class']}")
        with Image.open(self.folder / "out" / "book_page2_layout.png") as picture:
            self.assertEqual(picture.size, second.size)

    def test_bad_input_exits_2_with_the_cause(self):
        run = ("run", "doclayout", self.graph, "-o", self.folder)
        for name in ("page.png", "page.pdf"):
            (self.folder / name).write_bytes(b"%PDF nothing")
            self.assertIn(name, commands.refusal(*run, self.folder / name))
        self.assertIn("from 0 to 1", commands.refusal(*run, self.folder, "--threshold=50"))
        for flags, cause in (
            (["--opset=15"], "GridSample"),
            (["--model", tiny_models.save("resnet", self.folder)], "'resnet', not PP-DocLayoutV3"),
            (["--images", self.folder / "page.png"], "Cannot read the image"),
            (["--fp16", "--until=onnx"], "contradicts"),
        ):
            outcome = self.export(*flags)
            self.assertEqual(outcome.status, 2)
            self.assertIn(cause, outcome.err)
