"""`export hf` and `run hf` on tiny models with seeded weights."""

import json
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import safetensors.numpy
import tokenizers
import torch
import transformers
from absl.testing import parameterized
from PIL import Image
from skimage import data

from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.models.pipeline.precision_stage import PrecisionStage
from enginesmith.tests.support import commands, tiny_models

SPEECH = Path(__file__).parents[2] / "models" / "hf" / "bundled" / "speech_0.wav"
TEXTS = "--text", "a cat", "the long river"
# The other models have the bundled ones.
FEWER_SAMPLES = dict.fromkeys(
    ("BertForSequenceClassification", "BertForMaskedLM", "gpt2", "t5"), TEXTS
)
FEWER_SAMPLES["whisper"] = "--audio", SPEECH


def tags(path):
    notes = [{p.key: p.value for p in node.metadata_props} for node in onnx.load(path).graph.node]
    return [(n.get("winml.hierarchy.tag"), n.get("winml.hierarchy.depth")) for n in notes]


class HfCase(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.output = self.folder / "out" / "m.onnx"

    def words(self, kind, *flags):
        source = (
            self.folder / kind
            if (self.folder / kind).exists()
            else tiny_models.save(kind, self.folder)
        )
        return ("export", "hf", "-m", source, "-o", self.output, *flags)

    def json_file(self, name, content):
        """As a Windows editor saves it."""
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (self.folder / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
        return self.folder / name


class TasksTest(HfCase):
    @parameterized.parameters(
        ("BertModel", "cosine_distance", "a cat", "16 numbers"),
        ("BertForSequenceClassification", "top1_disagreement", "a cat", "LABEL_"),
        ("BertForQuestionAnswering", "top1_disagreement", "who ||| a cat", "who"),
        ("BertForMaskedLM", "token_disagreement", "a [MASK]", "0.0"),
        ("gpt2", "token_disagreement", "a cat", "a cat: '"),
        ("t5", "token_disagreement", "a cat", "a cat: '"),
        ("resnet", "top1_disagreement", "photo.JPG", "rocket 0.3"),
        ("detr", "box_px", "photo.JPG", "photo_JPG.png"),
        ("trocr", "token_disagreement", "photo.JPG", "photo.JPG: '"),
        ("wav2vec2", "token_disagreement", SPEECH, "0_speech_0_wav.json"),
        ("whisper", "token_disagreement", SPEECH, "speech_0.wav: '"),
    )
    def test_each_kind_of_model_passes_its_own_metric_and_runs(self, kind, metric, given, shown):
        flags = FEWER_SAMPLES.get(kind, ())
        report = json.loads(
            commands.succeeding(*self.words(kind, *flags, "--until=fp16", "--json")).out
        )
        self.assertIn(metric, [figure["metric"] for figure in report["gates"][1]["figures"]])
        generative = kind in ("gpt2", "t5", "trocr", "whisper")
        self.assertEqual("key-value cache" in " ".join(report["notes"]), generative)
        if given == "photo.JPG":
            Image.fromarray(data.chelsea()).save(given := self.folder / given)
        half = self.output.with_name("m_fp16.onnx")
        self.assertIn(
            shown, commands.succeeding("run", "hf", half, given, "-o", self.folder / "run").out
        )
        if kind == "gpt2":
            self.assert_generation_is_transformers_own_greedy_decoding()

    def assert_generation_is_transformers_own_greedy_decoding(self):
        commands.succeeding("run", "hf", self.output, "a cat", "-o", self.folder / "run")
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.folder / "gpt2")
        prompt = torch.tensor([tokenizer("a cat")["input_ids"]])
        tokens = transformers.GPT2LMHeadModel.from_pretrained(self.folder / "gpt2").generate(
            prompt, token_type_ids=prompt * 0, max_new_tokens=32
        )
        expected = tokenizer.decode(tokens[0, prompt.shape[1] :], skip_special_tokens=True)
        self.assertNotEmpty(expected)
        self.assertEqual(
            json.loads((self.folder / "run" / "0_a_cat.json").read_text())["text"], expected
        )


class HierarchyTest(HfCase):
    @parameterized.parameters("--dynamo", "--no-dynamo")
    def test_every_node_keeps_its_tag_through_fp16_and_the_axes_stay_dynamic(self, exporter):
        flags = (
            exporter,
            "--dynamic-batch",
            "--dynamic-sequence",
            "--torch-module",
            "LayerNorm",
            "--with-report",
            *TEXTS,
        )
        outcome = commands.succeeding(
            *self.words("BertModel", *flags, "--keep-fp32", "BertEmbeddings")
        )
        deep = "/BertModel/BertEncoder/BertLayer.1/BertAttention/BertSelfOutput/LayerNorm"
        for path in (self.output, self.output.with_name("m_fp16.onnx")):
            self.assertTrue(all(tag and depth == str(tag.count("/")) for tag, depth in tags(path)))
            self.assertIn((deep, "6"), tags(path))
        plan = json.loads(self.output.with_name("m.plan.json").read_text())
        self.assertIn("/BertModel/BertEmbeddings", {entry["module"] for entry in plan["fp32"]})
        self.assertIn(
            "Profile 0: batch_size 1 to 8 (best at 1), sequence_length 1 to 48", outcome.out
        )
        self.assertIn("── BertLayer.1: encoder.layer.1", outcome.out)

        metadata = json.loads(self.output.with_name("m_htp_metadata.json").read_text())
        self.assertEqual(list(metadata["nodes"].values()), [tag for tag, _ in tags(self.output)])
        self.assertCountEqual(
            metadata["modules"]["children"], ["BertEmbeddings", "BertEncoder", "BertPooler"]
        )

        ids = np.arange(5, 26).reshape(3, 7)
        inputs = {
            "input_ids": ids,
            "attention_mask": ids % 7 // 7 + (ids < 24),
            "token_type_ids": ids * 0,
        }
        model = transformers.BertModel.from_pretrained(self.folder / "BertModel")
        expected = model(
            **{name: torch.tensor(array) for name, array in inputs.items()}
        ).last_hidden_state
        np.testing.assert_allclose(
            OnnxRuntime(self.output)(inputs)["last_hidden_state"], expected.detach(), atol=1e-5
        )


class DeliveryTest(HfCase):
    def test_a_tokenizer_neither_cuts_nor_pads_and_a_clean_export_replaces_it(self):
        commands.succeeding(*self.words("BertModel", "--until=onnx", *TEXTS))
        folder = self.output.with_name("m_processor")
        tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.assertEqual([len(tokenizer.encode("a " * n).ids) for n in (1, 200)], [3, 202])
        for auto_class in (transformers.AutoTokenizer, transformers.AutoProcessor):
            self.assertLen(auto_class.from_pretrained(folder)("a " * 200).input_ids, 202)

        report = self.output.with_name("m.report.json")
        commands.succeeding("bundle", "triton", report, "-o", self.folder / "triton")
        commands.succeeding("verify", self.folder / "triton/m/1/m.report.json")
        commands.succeeding(*self.words("resnet", "--until=onnx", "--clean-onnx"))
        self.assertEqual(set(tags(self.output)), {(None, None)})
        self.assertEqual(self.output.with_name("m_labels.txt").read_text(), "cat\ncup\nrocket\n")
        self.assertCountEqual(
            [p.name for p in folder.iterdir()], ["config.json", "preprocessor_config.json"]
        )
        (folder / "config.json").write_text("{}")
        self.assertIn(
            "m_processor/config.json has changed", commands.enginesmith("verify", report).err
        )

    @parameterized.parameters(False, True)
    def test_an_interrupted_export_resumes_unless_the_weights_have_changed(self, is_changed):
        words = self.words("BertModel", "--until=fp16", "--with-report", *TEXTS)
        with mock.patch.object(PrecisionStage, "make", side_effect=KeyboardInterrupt):
            self.assertEqual(commands.enginesmith(*words).status, 130)
        if is_changed:
            weights = safetensors.numpy.load_file(
                file := self.folder / "BertModel/model.safetensors"
            )
            safetensors.numpy.save_file({name: 2 * w for name, w in weights.items()}, file)
        self.assertEqual(
            "Reusing the onnx stage" in commands.succeeding(*words).err, not is_changed
        )
        metadata = json.loads(self.output.with_name("m_htp_metadata.json").read_text())
        self.assertEqual(list(metadata["nodes"].values()), [tag for tag, _ in tags(self.output)])


class SettingsTest(HfCase):
    def test_a_flag_beats_the_export_config_which_beats_the_config(self):
        whole = {
            "loader": {"task": "feature-extraction"},
            "export": {"opset_version": 14, "batch_size": 3, "hierarchy_tag_format": "module_only"},
        }
        export = {"opset_version": 15, "batch_size": 2, "output_tensors": [{"name": "tokens"}]}
        specs = {
            "input_ids": {"dtype": "int32"},
            "position_ids": {"shape": [2, 12], "dtype": "int64"},
        }
        commands.succeeding(
            *self.words("BertForSequenceClassification", "--until", "onnx", "--opset", 16),
            *(
                "--config",
                self.json_file("a.json", whole),
                "--export-config",
                self.json_file("b.json", export),
            ),
            *("--shape-config", self.json_file("c.json", {"sequence_length": 12})),
            *("--input-specs", self.json_file("d.json", specs), "--text", "one; $(two)", "<three>"),
        )
        model = onnx.load(self.output)
        metadata = {p.key: json.loads(p.value) for p in model.metadata_props}
        self.assertEqual(model.opset_import[0].version, 16)
        self.assertEqual(metadata["winml.io.outputs"], [{"name": "tokens"}])
        self.assertEqual(
            metadata["winml.io.inputs"][0],
            {"name": "input_ids", "dtype": "int32", "shape": [2, 12], "value_range": [0, 77]},
        )
        self.assertEqual(metadata["winml.io.inputs"][-1]["name"], "position_ids")
        self.assertIn(("/BertSelfAttention", "1"), tags(self.output))

    @parameterized.parameters(
        ("--shape-config", "{oops", "not valid JSON"),
        ("--shape-config", {"sequence_lenght": 8}, "unknown key 'sequence_lenght'"),
        ("--shape-config", {"sequence_length": 49}, "only 48 positions"),
        ("--shape-config", {"height": 64}, "sets height, which none of"),
        ("--export-config", {"opset_version": "17"}, "must be of type int"),
        ("--export-config", {"export_params": False}, "without its weights"),
        ("--export-config", {"dynamic_axes": {"ids": {"0": "n"}}}, "names 'ids'"),
        ("--input-specs", {"colour": {"shape": [1]}}, "takes no input 'colour'"),
        (
            "--config",
            {"loader": {"task": "object-detection"}},
            "Its tasks are: feature-extraction, fill-mask",
        ),
    )
    def test_bad_settings_are_refused(self, flag, content, cause):
        self.assertIn(
            cause,
            commands.refusal(*self.words("BertModel", flag, self.json_file("bad.json", content))),
        )

    def test_a_range_longer_than_the_models_positions_is_refused(self):
        flags = "--dynamic-sequence", "--axis=sequence_length=1:16:49", *TEXTS
        said = commands.refusal(*self.words("BertModel", *flags))
        self.assertIn("cannot do sequence_length 49", said)

    def test_weights_that_would_be_random_are_an_error(self):
        self.assertIn(
            "classifier.bias",
            commands.refusal(*self.words("BertModel", "-t", "text-classification")),
        )
        file = self.folder / "BertModel" / "model.safetensors"
        weights = safetensors.numpy.load_file(file)
        del weights["encoder.layer.1.output.dense.bias"]
        safetensors.numpy.save_file(weights, file)
        self.assertIn("randomly initialised", commands.refusal(*self.words("BertModel")))

    def test_remote_code_is_not_run_unasked(self):
        source, marker = self.folder / "custom", self.folder / "ran"
        source.mkdir()
        (source / "mine.py").write_text(f"open({str(marker)!r}, 'w')")
        (source / "config.json").write_text(
            json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "mine.C"}})
        )
        self.assertIn("--trust-remote-code", commands.refusal(*self.words("custom")))
        self.assertFalse(marker.exists())

    def test_material_of_the_wrong_kind_is_refused(self):
        self.assertIn("it reads images", commands.refusal(*self.words("resnet", "--text", "a cat")))
