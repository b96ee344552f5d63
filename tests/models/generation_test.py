"""The tasks `-with-past`, on tiny models with seeded weights, against transformers' `generate`."""

import functools
import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
import transformers
from absl.testing import absltest, parameterized
from skimage import data

import enginesmith
from enginesmith.models.hf import media
from enginesmith.models.hf.generation import modules
from enginesmith.models.hf.generation.rules import Rules
from enginesmith.tests.support import commands, tiny_models

FOLDER = Path(tempfile.mkdtemp(dir=absltest.get_default_test_tmpdir()))
SPEECH = Path(__file__).parents[2] / "models" / "hf" / "bundled" / "speech_0.wav"
TEXTS = "--text", "a cat", "the long river", "dog"
RUNS = {  # The task, and further flags
    "Mistral": ("text-generation", *TEXTS),
    "gpt2": ("text-generation", *TEXTS, "--until=onnx"),
    "bart": ("summarization", *TEXTS, "--until=onnx"),
    "t5": ("text2text-generation", *TEXTS, "--axis=encoder_sequence_length=1:8:16"),
    "whisper": ("automatic-speech-recognition", "--audio", SPEECH, "--until=fp16"),
    "trocr": ("image-to-text", "--until=onnx"),
    "mamba": ("text-generation",),
    "BertForMaskedLM": ("text-generation",),
}


@functools.cache
def source(kind):
    return tiny_models.save(kind, FOLDER)


def words(kind, output="m", length=24):
    task, *flags = RUNS[kind]
    own = "-t", f"{task}-with-past", "-o", FOLDER / "out" / kind / f"{output}.onnx"
    return "export", "hf", "-m", source(kind), *own, f"--max-length={length}", *flags


@functools.cache
def exported(kind):
    commands.succeeding(*words(kind))
    return FOLDER / "out" / kind / "m.report.json"


def barts_graphs():
    """Tracing is most of an export, and no rule of decoding changes a graph."""
    return "--reuse-onnx", exported("bart").with_name("m_decoder.onnx")


def generated(kind, auto_class, inputs, count, **options):
    """transformers' own new tokens, without a stop token."""
    model = getattr(transformers, auto_class).from_pretrained(source(kind))
    found = model.generate(inputs, max_new_tokens=count, num_beams=1, **options)[0].tolist()
    start = {"Mistral": inputs.shape[1], "whisper": 0}.get(kind, 1)
    return found[start : -1 if found[-1] == model.generation_config.eos_token_id else None]


def tokens_of(kind, text):
    return torch.tensor([transformers.AutoTokenizer.from_pretrained(source(kind))(text).input_ids])


class DecodingTest(parameterized.TestCase):
    @parameterized.parameters(
        ("Mistral", "AutoModelForCausalLM"),
        ("t5", "AutoModelForSeq2SeqLM"),
        ("bart", "AutoModelForSeq2SeqLM"),
    )
    def test_a_text_is_continued_as_in_transformers(self, kind, auto_class):
        expected = generated(kind, auto_class, tokens_of(kind, "new words"), 12)
        found = enginesmith.load(exported(kind)).predict("new words", max_new_tokens=12)
        self.assertNotEmpty(expected)
        self.assertEqual(found["tokens"], expected)

    @parameterized.parameters(
        ("gpt2", "AutoModelForCausalLM", {"repetition_penalty": 30.0, "pad_token_id": None}),
        (
            "bart",
            "AutoModelForSeq2SeqLM",
            {"begin_suppress_tokens": None, "forced_eos_token_id": 11},
        ),
    )
    def test_the_models_own_length_and_first_and_last_tokens_are_kept(self, kind, name, settings):
        folder, ids = Path(self.create_tempdir()), tokens_of(kind, "new words")
        model = getattr(transformers, name).from_pretrained(source(kind))
        model.generation_config.update(max_length=ids.shape[1] + 5, num_beams=1)
        # The token that it would write first is padding, or is suppressed.
        first = model.generate(ids)[0, 2 if kind == "bart" else ids.shape[1]].item()
        chosen = {"pad_token_id": first, "begin_suppress_tokens": [first]}
        model.generation_config.update(**{k: v or chosen[k] for k, v in settings.items()})
        shutil.copytree(source(kind), folder / "model")
        model.generation_config.save_pretrained(folder / "model")
        flags = "-m", folder / "model", "-o", folder / "m.onnx"
        commands.succeeding(*words(kind), *flags, *(barts_graphs() if kind == "bart" else ()))

        expected = model.generate(ids)[0, 1 if kind == "bart" else ids.shape[1] :].tolist()
        found = enginesmith.load(folder / "m.report.json").predict("new words")
        self.assertEqual((found["tokens"], found["finished"]), (expected, False))

    @parameterized.parameters(None, "en", "de")
    def test_speech_gets_its_language_and_the_forced_prefix(self, language):
        wave = media.wave(SPEECH, 16000)[:16000]
        processor = transformers.AutoFeatureExtractor.from_pretrained(source("whisper"))
        features = processor(wave, sampling_rate=16000, return_tensors="pt").input_features
        expected = generated("whisper", "AutoModelForSpeechSeq2Seq", features, 9, language=language)
        model = enginesmith.load(exported("whisper"))
        self.assertEqual(
            model.predict(wave, max_new_tokens=9, language=language)["tokens"], expected
        )
        rules = json.loads(exported("whisper").with_name("m_decoder_task.json").read_text())
        self.assertEqual(rules["generation"]["prefix"], [[2], [70, 71], [72], [76]])

    def test_a_photo_is_read_as_in_transformers(self):
        processor = transformers.AutoImageProcessor.from_pretrained(source("trocr"))
        pixels = processor(data.chelsea(), return_tensors="pt").pixel_values
        expected = generated("trocr", "AutoModelForImageTextToText", pixels, 8)
        found = enginesmith.load(exported("trocr")).predict(data.chelsea(), max_new_tokens=8)
        self.assertEqual(found["tokens"], expected)

    def test_it_ends_at_a_stop_token_or_at_the_largest_length(self):
        model = enginesmith.load(exported("Mistral"))
        whole = model.predict("a cat")
        self.assertEqual((len(whole["tokens"]), whole["finished"]), (24 - 6, False))
        index, stop = exported("Mistral").with_name("m_task.json"), whole["tokens"][-1]
        content = json.loads(before := index.read_text())
        content["generation"]["stops"] = [stop]
        index.write_text(json.dumps(content))
        self.addCleanup(index.write_text, before)
        found = enginesmith.load(index.with_name("m.onnx")).predict("a cat")
        self.assertEqual(found["tokens"], whole["tokens"][: whole["tokens"].index(stop)])
        self.assertTrue(found["finished"])

    def test_chat_uses_the_models_template(self):
        ids = tokens_of("Mistral", "a cat z")[:, 1:-1]
        found = enginesmith.load(exported("Mistral")).predict("a cat", chat=True, max_new_tokens=6)
        self.assertEqual(found["tokens"], generated("Mistral", "AutoModelForCausalLM", ids, 6))

    @parameterized.parameters("m.report.json", "m_decoder_fp16.onnx", "m_encoder.onnx")
    def test_run_takes_any_file_of_the_set(self, name):
        file, out = exported("t5").with_name(name), Path(self.create_tempdir())
        said = commands.succeeding("run", "hf", file, "a cat", "--max-new-tokens=3", "-o", out).out
        self.assertIn("cut off after 3 tokens", said)
        expected = generated("t5", "AutoModelForSeq2SeqLM", tokens_of("t5", "a cat"), 3)
        self.assertEqual(json.loads((out / "0_a_cat.json").read_text())["tokens"], expected)


class FilesTest(parameterized.TestCase):
    def test_left_padding_changes_nothing(self):
        model = enginesmith.load(exported("Mistral"))
        past = {n: np.zeros((1, 1, 0, 8), np.float32) for n in model.inputs if "past" in n}
        ids = tokens_of("Mistral", "a cat").numpy()
        expected = transformers.AutoModelForCausalLM.from_pretrained(source("Mistral"))(
            torch.tensor(ids)
        )
        padded, mask, places = (np.pad(a, ((0, 0), (3, 0))) for a in (ids, ids * 0 + 1, [range(6)]))
        found = model(past, input_ids=padded, attention_mask=mask, position_ids=places)
        np.testing.assert_allclose(found["logits"][:, 3:], expected.logits.detach(), atol=1e-4)
        self.assertEqual(found["present.1.value"].shape, (1, 1, 9, 8))
        with self.assertRaisesRegex(enginesmith.InputError, "has to be 9, and is 8"):
            model(past, input_ids=padded, attention_mask=mask[:, 1:], position_ids=places)

    def test_the_cache_is_fp16_and_the_tied_table_is_stored_once(self):
        half = exported("Mistral").with_name("m_fp16.onnx")
        model = enginesmith.load(half)
        specs = {**model.inputs, **model.outputs}
        self.assertEqual({s.dtype.name for n, s in specs.items() if "." in n}, {"float16"})
        self.assertEqual(specs["logits"].dtype, np.float32)
        for path in (half, half.with_name("m.onnx")):
            self.assertLen([w for w in onnx.load(path).graph.initializer if 77 in w.dims], 1)

    def test_only_the_encoder_computes_cross_attentions_keys(self):
        graphs = enginesmith.load(exported("t5")).graphs
        self.assertEqual(
            list(graphs["encoder"].outputs),
            ["last_hidden_state", "present.0.encoder.key", "present.0.encoder.value"],
        )
        self.assertEqual(
            list(graphs["decoder"].outputs),
            ["logits", "present.0.decoder.key", "present.0.decoder.value"],
        )
        self.assertIn("past_key_values.0.encoder.key", graphs["decoder"].inputs)

    @parameterized.parameters("t5", "bart", "whisper", "trocr")
    def test_the_encoder_holds_none_of_the_decoders_own_work(self, kind):
        nodes = onnx.load(exported(kind).with_name("m_encoder.onnx")).graph.node
        inside = [n.op_type for n in nodes if "/decoder/" in n.name]
        self.assertEqual(set(inside) & {"MatMul", "Softmax", "LayerNormalization"}, {"MatMul"})

    def test_the_report_has_every_gate_out_to_the_largest_length(self):
        report = json.loads(exported("t5").read_text())
        gates = {gate["name"]: gate for gate in report["gates"]}
        self.assertEqual(gates["fp16_generation"]["status"], "passed")
        self.assertEqual(gates["engine_generation"]["status"], "not run")
        self.assertIn("out to 24 tokens", gates["fp16_generation"]["evidence"]["remarks"][0])
        tried = gates["decoder.fp16"]["evidence"]["sizes"]
        self.assertContainsSubset([0, 23], tried["past_decoder_sequence_length"])
        self.assertContainsSubset([1, 24], tried["decoder_sequence_length"])
        self.assertContainsSubset(["m_encoder.engine", "m_decoder.engine"], report["files"])
        page = exported("t5").with_suffix(".html").read_text()
        self.assertIn("<h1>GRAPHS PASSED, ENGINE NOT RUN: t5</h1>", page)
        self.assertIn("encoder_sequence_length 1 to 16 (best at 8)", page)

    def test_the_processor_loads_from_its_folder(self):
        folder = exported("whisper").with_name("m_processor")
        self.assertEqual(
            transformers.AutoProcessor.from_pretrained(folder).feature_extractor.chunk_length, 1
        )


class FailingTest(parameterized.TestCase):
    def failure(self, *arguments):
        outcome = commands.enginesmith(*arguments)
        self.assertEqual(outcome.status, 1, outcome.err)
        self.assertEmpty(list(FOLDER.glob("out/*/bad*.onnx")))
        return outcome.err

    def test_a_graph_that_equals_its_module_and_misplaces_padded_tokens_fails(self):
        forward = modules.Decoder.forward

        def unpadded(self, **inputs):
            places = inputs["position_ids"]
            return forward(
                self, **inputs | {"position_ids": places.amax(0, keepdim=True) + 0 * places}
            )

        with mock.patch.object(modules.Decoder, "forward", unpadded):
            said = self.failure(*words("gpt2", "bad"))
        self.assertIn("onnx_generation gate failed: onnx_generation_error", said)

    def test_tokens_that_are_not_generates_fail(self):
        graphs = barts_graphs()
        with mock.patch.object(Rules, "_banned", return_value=[]):
            said = self.failure(*words("bart", "bad"), *graphs)
        self.assertIn("onnx_generation gate failed: onnx_token_disagreement", said)

    @parameterized.parameters(
        ("mamba", (), "The cache of a mamba model is not supported"),
        ("BertForMaskedLM", (), "The cache of a bert model is not supported"),
        ("gpt2", ("--text", "a " * 30), "has 32 tokens, and the range is 1 to 23"),
        ("gpt2", ("--max-length=49",), "only 48 positions"),
        ("gpt2", ("--axis=past_sequence_length=0:4:30",), "both 24 and 31"),
        ("gpt2", ("--axis=past_sequence_length=1:4:23",), "has to start at 0"),
        ("gpt2", ("--with-report",), "--with-report is not for"),
        ("gpt2", ("--revision=main",), "is a local path"),
    )
    def test_bad_input_is_refused_before_any_generation(self, kind, flags, cause):
        said = commands.refusal(*words(kind, "bad"), *flags)
        self.assertIn(cause, said)
        self.assertNotIn("Generating", said)

    @parameterized.parameters(
        ("Mistral", ("a " * 22,), "has 24 tokens, and this model was exported for 1 to 23"),
        ("t5", ("a " * 15,), "has 17 tokens"),
        ("t5", ("a", "--chat"), "no chat template"),
        ("t5", ("a", "--language=de"), "no language 'de'"),
        ("whisper", (SPEECH,), "the graph takes 1 s"),
    )
    def test_run_refuses_what_the_graphs_cannot_take(self, kind, given, cause):
        out = self.create_tempdir().full_path
        self.assertIn(cause, commands.refusal("run", "hf", exported(kind), *given, "-o", out))
