"""Bundles on NVIDIA's real server, on loopback. Its wheel has the Python back end only."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from absl.testing import absltest, parameterized
from google.protobuf import text_format
from tritonclient import grpc
from tritonclient.utils import InferenceServerException

import enginesmith
from enginesmith.common.base.digests import FileRecord
from enginesmith.common.graph import testing
from enginesmith.tests.support import commands
from enginesmith.tests.support.small_modules import recipe

WHEEL = Path(importlib.util.find_spec("pytriton").origin).parent
AXES = {"x": {0: enginesmith.Axis("batch", 1, 2, 6), 1: enginesmith.Axis("length", 1, 3, 9)}}
BATCHED = recipe(
    lambda x, layer: {"y": layer(x), "sum": layer(x).sum((1, 2))}, (2, 3, 8), dynamic_axes=AXES
)
FIXED = recipe(lambda x, layer: {"y": layer(x), "sum": layer(x).sum()})


def as_if_of_full_tensorrt(folder):
    """There is none here, so an RTX engine's header is rewritten. The server never reads it."""
    engine, path = folder / "m.engine", folder / "m.report.json"
    engine.write_bytes(b"ftrt" + engine.read_bytes()[4:])
    report = json.loads(path.read_text())
    report["files"]["m.engine"] = vars(FileRecord.of(engine))
    path.write_text(json.dumps(report))
    return path


def start_server(folder, port):
    backends, version = folder / "backends", sysconfig.get_python_version()
    shutil.copytree(WHEEL / "tritonserver/backends", backends)
    shutil.copy(
        WHEEL / f"tritonserver/python_backend_stubs/{version}/triton_python_backend_stub",
        backends / "python",
    )
    libraries = (
        WHEEL.with_name("nvidia_pytriton.libs"),
        WHEEL / "tritonserver/lib",
        sysconfig.get_config_var("LIBDIR"),
    )
    # The back end ignores PYTHONPATH, and takes the packages of the first python3 on PATH.
    venv.create(folder / "venv", symlinks=True)
    packages = next(folder.glob("venv/lib/*/site-packages"))
    (packages / "ours.pth").write_text("\n".join(map(os.path.abspath, sys.path)))
    environment = os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "PATH": f"{folder}/venv/bin:{os.defpath}",
    }
    flags = [f"--model-repository={folder}/repository", f"--backend-directory={backends}"]
    flags += [
        "--grpc-address=127.0.0.1",
        f"--grpc-port={port}",
        "--allow-http=false",
        "--allow-metrics=false",
    ]
    flags += ["--model-control-mode=explicit", "--disable-auto-complete-config"]
    return subprocess.Popen([WHEEL / "tritonserver/bin/tritonserver", *flags], env=environment)


class TritonTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        folder = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        cls.repository = folder / "repository"
        two = enginesmith.EngineOptions(profile_axes=({"batch": (1, 1, 2)}, {"batch": (3, 4, 6)}))
        for name, made, engine in (
            ("batched", BATCHED, two),
            ("fixed", FIXED, enginesmith.EngineOptions()),
        ):
            options = enginesmith.ExportOptions(folder / name / "m.onnx", engine=engine)
            report = enginesmith.export_recipe(made, options).path
            for backend in ("python", "onnxruntime", *(["tensorrt"] if made is BATCHED else [])):
                if backend == "tensorrt":
                    report = as_if_of_full_tensorrt(report.parent)
                flags = f"--backend={backend}", f"--name={name}_{backend}"
                commands.succeeding("bundle", "triton", report, "-o", cls.repository, *flags)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        server = cls.enterClassContext(start_server(folder, port))
        cls.addClassCleanup(server.terminate)
        cls.client = cls.enterClassContext(grpc.InferenceServerClient(f"127.0.0.1:{port}"))
        while server.poll() is None:
            try:
                cls.client.is_server_live()
                break
            except InferenceServerException:
                time.sleep(0.2)

    def answer(self, model, x):
        given = grpc.InferInput("x", x.shape, "FP32")
        given.set_data_from_numpy(x)
        result = self.client.infer(model, [given])
        return {name: result.as_numpy(name) for name in ("y", "sum")}

    def assert_right(self, made, x, found):
        for name, wanted in made.module(torch.tensor(x)).items():
            np.testing.assert_allclose(
                found[name].reshape(wanted.shape), wanted.detach(), atol=1e-4
            )

    def test_concurrent_requests_are_batched_and_each_gets_its_own_answer(self):
        self.client.load_model("batched_python")
        inputs = [testing.noise(n, 1 + n % 2, 3 + n // 150, 8) for n in range(300)]
        with ThreadPoolExecutor(16) as pool:
            for x, found in zip(
                inputs, pool.map(lambda x: self.answer("batched_python", x), inputs), strict=True
            ):
                self.assert_right(BATCHED, x, found)
        (counts,) = self.client.get_inference_statistics("batched_python").model_stats
        self.assertLess(counts.execution_count, len(inputs))
        with self.assertRaisesRegex(InferenceServerException, "length 10, .* verified for 1 to 9"):
            self.answer("batched_python", testing.noise(0, 1, 10, 8))
        self.assert_right(BATCHED, inputs[0], self.answer("batched_python", inputs[0]))

    def test_a_model_of_fixed_shapes_with_a_scalar_output(self):
        self.client.load_model("fixed_python")
        self.assert_right(FIXED, x := testing.noise(0, 2, 8), self.answer("fixed_python", x))

    @parameterized.parameters(
        ("batched", "onnxruntime"), ("fixed", "onnxruntime"), ("batched", "tensorrt")
    )
    def test_the_other_forms_are_parsed_and_lack_only_their_back_end(self, name, backend):
        text = (self.repository / f"{name}_{backend}/config.pbtxt").read_text()
        config = text_format.Parse(text, grpc.model_config_pb2.ModelConfig())
        self.assertTrue(
            (self.repository / config.name / "1" / config.default_model_filename).is_file()
        )
        if backend == "tensorrt":
            self.assertEqual(config.instance_group[0].profile, ["0", "1"])
        with self.assertRaisesRegex(InferenceServerException, f"unable to find .*{backend}"):
            self.client.load_model(config.name)
