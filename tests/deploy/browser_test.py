"""The HTML report in headless Chromium, which has to be on PATH."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
from absl.testing import absltest
from PIL import Image

from enginesmith.tests.support import report_page

OFFLINE = "--disable-background-networking --disable-component-update --disable-sync --disable-quic"


class BrowserTest(absltest.TestCase):
    def chromium(self, *arguments):
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        self.assertIsNotNone(program, "install Chromium")
        flags = ["--headless", "--disable-gpu", "--no-first-run", *OFFLINE.split()]
        flags += [f"--user-data-dir={self.create_tempdir().full_path}"]
        flags += ["--no-sandbox"] if os.geteuid() == 0 else []
        environment = os.environ | {"HOME": self.create_tempdir().full_path}
        return subprocess.run(
            [program, *flags, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            check=True,
        )

    def test_the_verdict_is_the_first_thing_seen_and_no_name_becomes_markup(self):
        folder = Path(self.create_tempdir())
        for budget, name, channel in (("0.01", "m.report.html", 1), ("1e-9", "m.failed.html", 0)):
            report_page.convert_hostile(folder, "--budget", budget)
            page = (folder / name).as_uri()
            document = self.chromium("--dump-dom", page).stdout
            self.assertRegex(document, "<title>(PASSED|FAILED): in.onnx</title>")
            self.assertEqual((document.count("<script"), document.count("<img ")), (0, 3))
            self.chromium(f"--screenshot={folder}/seen.png", "--window-size=1000,800", page)
            with Image.open(folder / "seen.png") as seen:
                banner = np.median(np.asarray(seen.convert("RGB"))[30:70, 100:900], axis=(0, 1))
            self.assertEqual(banner.argmax(), channel)
            self.assertGreater(np.ptp(banner), 80)
