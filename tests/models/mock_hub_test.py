"""Our side of the hub, against a mock of it on loopback."""

import http.server
import json
import os
import shutil
import tempfile
import threading
import zlib
from pathlib import Path
from unittest import mock

from absl.testing import absltest, parameterized

from enginesmith.models.stereo.checkpoint import load
from enginesmith.tests.support import commands

FILES = {
    f"v1/m{suffix}": load.STARTER.with_suffix(suffix).read_bytes()
    for suffix in (".safetensors", ".json")
}
OLD, NEW = "a" * 40, "b" * 40
COMMITS = {"main": NEW, "v1": OLD, OLD: OLD, NEW: NEW}  # Of the repository a/two
MODELS = {}  # By commit, the folder of its files
REFUSALS = {"a/gated": (403, "GatedRepo"), "a/unknown": (404, "RepoNotFound")}
REFUSALS |= {"a/busy": (429, ""), "a/down": (503, "")}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next((r for name, r in REFUSALS.items() if name in self.path), (200, ""))
        listing = {"id": "a/b", "siblings": [{"rfilename": name} for name in (*FILES, "README.md")]}
        body = FILES.get(self.path.partition("/resolve/main/")[2], json.dumps(listing).encode())
        commit = "c" * 40
        if "/a/two/" in self.path:
            revision, _, name = self.path.partition("/resolve/")[2].partition("/")
            commit = COMMITS.get(revision, "")
            if commit and (MODELS[commit] / name).is_file():
                body = (MODELS[commit] / name).read_bytes()
            else:
                status, code = 404, "EntryNotFound" if commit else "RevisionNotFound"
        self.send_response(status)
        headers = {"ETag": zlib.crc32(body), "X-Repo-Commit": commit, "X-Error-Code": code}
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


class MockHubTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        server = cls.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Hub))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cls.addClassCleanup(server.shutdown)
        cls.folder = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        address, home = f"http://127.0.0.1:{server.server_port}", str(cls.folder / "home")
        os.environ.update(HF_ENDPOINT=address, HF_HOME=home, HF_HUB_OFFLINE="0")
        # The hub's client reads those once, on import.
        from huggingface_hub import constants

        from enginesmith.tests.support import tiny_models

        assert address == constants.ENDPOINT, "huggingface_hub was imported too early"
        MODELS[OLD], MODELS[NEW] = (
            tiny_models.save(k, cls.folder) for k in ("resnet", "BertModel")
        )

    def setUp(self):
        shutil.rmtree(self.folder / "home", ignore_errors=True)

    def test_a_revision_gives_every_file_and_the_report_has_its_commit(self):
        flags = "--revision=v1", "--until=onnx", "--json", "-o", self.folder / "m.onnx"
        report = json.loads(commands.succeeding("export", "hf", "-m", "a/two", *flags).out)
        self.assertEqual(report["weights"], f"huggingface.co/a/two, revision {OLD}")
        self.assertEqual(
            (report["title"], [*report["contract"]["inputs"]]), ("a/two", ["pixel_values"])
        )

    def test_a_repositorys_only_checkpoint_is_found(self):
        self.assertIn("a/b, m.safetensors, SHA-256", load.load_checkpoint("a/b")[1])

    @parameterized.parameters(
        ("hf -m a/gated", False, "is gated"),
        ("hf -m a/unknown", False, "neither a local path nor a repository"),
        ("hf -m a/two --revision v9", False, "has no revision 'v9'"),
        ("hf -m a/b", True, "cannot be reached"),
        ("doclayout", True, "PP-DocLayoutV3_safetensors is not a local path"),
    )
    def test_a_model_that_cannot_be_had_exits_2_with_the_cause(self, words, offline, cause):
        with mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", offline):
            self.assertIn(cause, commands.refusal("export", *words.split()))

    @parameterized.parameters(("a/busy", "limiting your requests"), ("a/down", "HTTP 503"))
    def test_a_fault_of_the_hub_is_not_blamed_on_the_name(self, name, cause):
        with mock.patch("time.sleep"):
            outcome = commands.enginesmith("export", "hf", "-m", name)
        self.assertEqual(outcome.status, 1)
        self.assertIn(cause, outcome.err)
