"""SHARP's download, against a server on loopback."""

import http.server
import os
import threading
from pathlib import Path
from unittest import mock

from absl.testing import parameterized

from enginesmith.models.sharp import command
from enginesmith.tests.support import commands, sharp_reference


class DownloadTest(parameterized.TestCase):
    def setUp(self):
        self.cache = Path(self.create_tempdir())
        self.body = sharp_reference.write_checkpoint(
            "small", Path(self.create_tempdir(), "c.pt")
        ).read_bytes()
        self.answers = []  # Each is a status, the length that is announced, and what is sent.
        answers = self.answers

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                status, length, body = answers.pop()
                self.send_response(status)
                self.send_header("Content-Length", length)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = self.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        url = f"http://127.0.0.1:{server.server_port}/sharp.pt"
        self.enter_context(mock.patch.object(command, "PUBLISHED", url))
        self.enter_context(
            mock.patch.dict(os.environ, XDG_CACHE_HOME=str(self.cache), no_proxy="*")
        )

    def cached(self):
        return [path.read_bytes() for path in self.cache.rglob("*") if path.is_file()]

    def test_the_checkpoint_is_downloaded_once_and_its_licence_is_named_each_time(self):
        self.answers.append((200, len(self.body), self.body))
        # The small checkpoint is read, and then refused for lack of its configuration.
        first, second = commands.refusal("export", "sharp"), commands.refusal("export", "sharp")
        for said in (first, second):
            self.assertRegex(said, "(?s)research only.*--config")
        self.assertEqual(("Downloading" in first, "Downloading" in second), (True, False))
        self.assertEqual(self.cached(), [self.body])

    @parameterized.parameters(
        (200, 5000, b"PK" * 500, "received 1000 bytes, expected 5000"),
        (200, 6, b"<html>", "not a whole checkpoint"),
        (404, 0, b"", "404"),
        (200, 10**11, b"", "over the limit"),
    )
    def test_a_broken_download_is_explained_and_not_kept(self, status, length, body, cause):
        self.answers.append((status, length, body))
        self.assertIn(cause, commands.refusal("export", "sharp"))
        self.assertEmpty(self.cached())

    def test_a_full_disk_is_named(self):
        self.answers.append((200, len(self.body), b""))
        with mock.patch("shutil.disk_usage", return_value=mock.Mock(free=0)):
            outcome = commands.enginesmith("export", "sharp")
        self.assertEqual((outcome.status, self.cached()), (1, []))
        self.assertIn("the disk has 0", outcome.err)
