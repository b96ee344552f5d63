"""A set is copied to another machine, and verified there. Its GPU and TensorRT are mocks."""

import errno
import functools
import json
import os
import shutil
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from absl.testing import absltest, parameterized

import enginesmith
from enginesmith import Axis, Metric, StageError
from enginesmith.common.delivery.staging import Staging
from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.machine import with_gpu, with_tensorrt
from enginesmith.runtime.verification.vectors import VectorFile
from enginesmith.tests.support import commands
from enginesmith.tests.support.small_modules import recipe

X = np.ones((2, 8), np.float32)


def detector(x, layer):
    """Six sides in pixels, and two scores."""
    found = layer(x / (x.norm(dim=1, keepdim=True) + 1))
    return torch.cat([300 + 100 * found[:, :6], found[:, 6:].sigmoid()], 1)


def made(function=detector, **fields):
    axes = {"x": {0: Axis("batch", 1, 2, 6)}}
    return recipe(function, dynamic_axes=axes, exporter="torchscript", **fields)


def exported(folder, what=None, **options):
    options = enginesmith.ExportOptions(folder / "m.onnx", **{"until": "fp16"} | options)
    return enginesmith.export_recipe(what or made(), options).path


def altered(change):
    """An engine that gives `change(x, y)` for `y`."""
    return lambda graph, x: {name: change(x["x"], y) for name, y in graph(x).items()}


def one_call_late():
    last = {}

    def change(_, y):
        last[y.shape], late = y, last.get(y.shape, y)
        return late

    return change


@functools.cache
def original():
    return exported(Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))).parent


class HandOverCase(parameterized.TestCase):
    def setUp(self):
        self.scratch = Path(self.create_tempdir())
        self.folder = shutil.copytree(original(), self.scratch / "set")
        self.report = self.folder / "m.report.json"
        self.driver = with_gpu(self, 87, "Orin")
        self.library = with_tensorrt(self, self.driver, "tensorrt", 10)

    def content(self):
        return {path.name: path.is_file() and path.read_bytes() for path in self.folder.iterdir()}

    def passes(self, name):
        stored = json.loads(self.report.read_text())
        return [p["place"]["gpu"] for p in stored["passes"] if p["file"] == name]

    def make_read_only(self):
        self.folder.chmod(0o555)
        self.addCleanup(self.folder.chmod, 0o755)


class BuildTest(HandOverCase):
    def test_an_engine_is_built_gated_entered_and_then_loaded_untried(self):
        said = commands.succeeding("build", self.report).out
        self.assertRegex(said, r"(?s)PASSED   m.engine against .*emulation:.*batch 1, 2, 6.*Orin")
        stored = json.loads(self.report.read_text())
        self.assertEqual(stored["passes"][-1]["sha256"], stored["files"]["m.engine"]["sha256"])
        self.assertContainsSubset(
            ["gpu", "driver", "tensorrt", "onnxruntime"],
            [key for key, value in stored["passes"][-1]["place"].items() if value],
        )
        self.assertRegex(
            commands.succeeding("verify", self.report).out, "m.engine\n.*passed on Orin"
        )
        page = self.report.with_suffix(".html").read_text()
        self.assertRegex(page, r"(?s)<h1>PASSED.*m.engine against.*<img .*Tensor ranges.*Orin")
        shutil.rmtree(os.environ["XDG_CACHE_HOME"])
        runs = self.library.runs
        self.assertEqual(enginesmith.load(self.report).path.name, "m.engine")
        self.assertEqual(self.library.runs, runs)

    @parameterized.named_parameters(
        ("two_percent_off", lambda: lambda _, y: y * 1.02),
        ("scores_lost", lambda: lambda _, y: y * (y > 1)),
        (
            "last_row_of_the_largest_batch",
            lambda: lambda _, y: y[[0, 1, 2, 3, 4, 0]] if len(y) == 6 else y,
        ),
        ("smallest_batch", lambda: lambda _, y: y if len(y) > 1 else y[:, ::-1]),
        ("nan_on_a_black_frame", lambda: lambda x, y: y if x.any() else y * np.nan),
        ("wrong_on_a_black_frame", lambda: lambda x, y: y if x.any() else y / 2),
        ("one_call_late", one_call_late),
    )
    def test_a_subtly_wrong_engine_fails_and_the_set_is_unchanged(self, fault):
        before, self.library.compute = self.content(), altered(fault())
        outcome = commands.enginesmith("build", self.report)
        self.assertEqual((outcome.status, self.content()), (1, before), outcome.out)
        self.assertIn("The engine gate failed", outcome.err)

    def test_one_set_holds_an_engine_for_each_gpu(self):
        for gpu in ("Orin", "NVIDIA L4", "Orin"):
            self.driver.name = gpu
            commands.succeeding("build", self.report)
        first, second = sorted(self.folder.glob("*.engine"))
        self.assertRegex(f"{first.name} {second.name}", r"m.engine m.l4-[\d.]+engine")
        for gpu, engine in (("Orin", first), ("NVIDIA L4", second)):
            self.driver.name = gpu
            self.assertEqual(enginesmith.load(self.report).path, engine)
            self.assertEqual(self.passes(engine.name), [f"{gpu} (SM 87)"])
        commands.succeeding("check", self.report, "--require-gpu")

    def test_a_users_own_engine_file_is_not_replaced(self):
        (self.folder / "m.engine").write_text("mine")
        commands.succeeding("build", self.report)
        self.assertEqual((self.folder / "m.engine").read_text(), "mine")

    def test_a_full_disk_leaves_the_set_as_it_was(self):
        before, full = self.content(), OSError(errno.ENOSPC, "No space left on device")
        with mock.patch.object(Staging, "write", side_effect=full):
            outcomes = [commands.enginesmith(word, self.report) for word in ("build", "check")]
        for outcome in outcomes:
            self.assertRegex(
                outcome.err, "No space left on device. Earlier results there are unchanged"
            )
        self.assertEqual(self.content(), before)

    def test_a_read_only_set_is_built_in_a_copy(self):
        self.make_read_only()
        self.assertIn("-o FOLDER", commands.refusal("build", self.report))
        commands.succeeding("build", self.report, "-o", self.scratch / "copy")
        self.assertEqual(
            enginesmith.load(self.scratch / "copy/m.report.json").path.name, "m.engine"
        )

    def test_a_wider_engine_is_loaded_only_for_the_verified_range(self):
        said = commands.succeeding("build", self.report, "--axis=batch=1:2:9").out
        self.assertIn("`load` refuses them", said)
        with self.assertRaisesRegex(enginesmith.InputError, "verified for 1 to 6"):
            enginesmith.load(self.report)(x=np.ones((9, 8), np.float32))

    def test_a_users_metric_is_not_stored_and_the_emulations_error_stands_in(self):
        lenient = Metric("own", 1e9, lambda c: float(np.abs(c.candidate["output"]).max()))
        report = exported(self.scratch, made(fp16_metrics=[lenient]))
        self.assertRegex(commands.succeeding("build", report).out, r"held_error .* limit 0.001")
        self.library.compute = altered(lambda _, y: y * 1.003)
        self.assertRegex(commands.enginesmith("build", report).err, "held_error is 0.003")


class LoadTest(HandOverCase):
    def test_a_file_is_tried_once_on_each_machine_also_in_a_read_only_set(self):
        commands.succeeding("build", self.report)
        before, self.driver.version = self.content(), 13010
        self.make_read_only()
        counts = [self.library.runs]
        for _ in range(2):
            self.assertEqual(enginesmith.load(self.report).path.name, "m.engine")
            counts.append(self.library.runs)
        self.assertEqual(list(np.diff(counts) > 0), [True, False])
        self.assertEqual(self.content(), before)

    def test_another_machines_pass_is_no_pass_here(self):
        commands.succeeding("build", self.report)
        self.driver.version, self.library.compute = 13010, altered(lambda _, y: y * 1.02)
        model = enginesmith.load(self.report)
        self.assertEqual(model.path.name, "m_fp16.onnx")
        self.assertRegex(model.notes[0], "m.engine .* fails its test vectors on Orin")
        self.driver.version = 13020
        with mock.patch.object(CudaSession, "error", 1.02):
            self.assertEqual(enginesmith.load(self.report).device, "cpu")
            self.assertRaisesRegex(StageError, "No file", enginesmith.load, self.report, "cuda")

    def test_a_check_that_fails_withdraws_the_pass(self):
        commands.succeeding("build", self.report)
        self.library.compute = altered(lambda _, y: y * 1.02)
        self.assertIn("m.engine against", commands.enginesmith("check", self.report).err)
        self.assertEqual(
            [self.passes("m.engine"), self.passes("m_fp16.onnx")], [[], ["", "Orin (SM 87)"]]
        )
        self.assertEqual(enginesmith.load(self.report).path.name, "m_fp16.onnx")

    @parameterized.product(
        name=("m.samples.zip", "m.vectors.zip"), cause=("is missing", "has changed")
    )
    def test_missing_or_changed_vectors_are_named(self, name, cause):
        path = self.folder / name
        path.unlink() if "missing" in cause else path.write_bytes(b"other")
        before = self.content()
        for word in ("build", "check"):
            outcome = commands.enginesmith(word, self.report)
            self.assertRegex(f"{outcome.status} {outcome.err}", f"(?s)^1 .*{name} {cause}")
        self.assertRaisesRegex(StageError, f"{name} {cause}", enginesmith.load, self.report)
        self.assertEqual(self.content(), before)

    @parameterized.parameters(True, False)
    def test_two_loaders_build_one_engine(self, is_writable):
        is_writable or self.make_read_only()
        before = self.content()
        with ThreadPoolExecutor(2) as pool:
            models = list(pool.map(lambda _: enginesmith.load(self.report, build=True), range(2)))
        self.assertEqual(
            ([m.path.name for m in models], self.library.builds), (["m.engine"] * 2, 1)
        )
        self.assertEqual(self.content() != before, is_writable)
        self.assertEqual(models[0](x=X)["output"].shape, (2, 8))

    def test_with_no_cache_to_write_to_it_still_loads_and_says_so(self):
        os.environ["XDG_CACHE_HOME"] = str(self.report)
        self.assertIn("cannot be kept", enginesmith.load(self.report).notes[0])


class VectorsTest(HandOverCase):
    def names(self, path):
        return [vector.name for vector in VectorFile(path).index.graphs[""].vectors]

    def test_the_samples_are_in_one_file_which_a_bundle_leaves_out_and_can_do_without(self):
        secret = made().samples[0].inputs["x"][0].tobytes()
        commands.succeeding(
            "bundle", "triton", self.report, "-o", self.scratch / "r", "--backend=python"
        )

        def has_it(path):
            if not zipfile.is_zipfile(path):
                return path.is_file() and secret in path.read_bytes()
            with zipfile.ZipFile(path) as archive:
                return any(secret in archive.read(name) for name in archive.namelist())

        self.assertEqual(
            [*filter(has_it, self.scratch.rglob("*"))], [self.folder / "m.samples.zip"]
        )
        bundled = self.scratch / "r/m/1/m.report.json"
        with mock.patch.object(CudaSession, "error", 1.02):
            self.assertEqual(enginesmith.load(bundled).device, "cpu")
        self.assertEqual(enginesmith.load(bundled).path.name, "m_fp16.onnx")

    def test_the_user_chooses_which_samples_go_in(self):
        names = [sample.name for sample in made().samples]
        self.assertContainsSubset(names, self.names(self.folder / "m.samples.zip"))
        exported(self.folder, vectors=[names[2]])
        self.assertEqual({*names} & {*self.names(self.folder / "m.samples.zip")}, {names[2]})
        exported(self.folder, vectors=["none"])
        self.assertEqual([path.name for path in self.folder.glob("*.zip")], ["m.vectors.zip"])
        self.assertIn("inputs are made up", commands.succeeding("build", self.report).out)
        with self.assertRaisesRegex(enginesmith.InputError, "matches no sample"):
            exported(self.folder, vectors=["holiday*"])

    def test_files_are_found_by_their_roles_and_not_their_names(self):
        text = self.report.read_text()
        for old, new in (("m_fp16.onnx", "a.onnx"), ("m.onnx", "b_fp16.onnx")):
            (self.folder / old).rename(self.folder / new)
            text = text.replace(f'"{old}"', f'"{new}"')
        self.report.write_text(text)
        found = (enginesmith.load(self.report, device).path.name for device in ("cuda", "cpu"))
        self.assertEqual(list(found), ["a.onnx", "b_fp16.onnx"])


class DoctorTest(absltest.TestCase):
    def test_every_path_is_run_and_a_wrong_engine_fails_only_its_own(self):
        library = with_tensorrt(self, with_gpu(self))
        said = commands.succeeding("doctor", "--gpu").out
        self.assertEndsWith(said, "16 held, 0 failed, 2 not run.\n")
        library.compute = altered(lambda _, y: 2 * y)
        outcome = commands.enginesmith("doctor", "--gpu")
        self.assertEndsWith(outcome.out, "7 held, 9 failed, 2 not run.\n")
        self.assertEqual(outcome.status, 1)
