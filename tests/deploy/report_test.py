"""The HTML page, and `verify`."""

import html.parser
import json
import shlex
import shutil
import tempfile
from pathlib import Path

from absl.testing import absltest, parameterized

from enginesmith.tests.support import commands, report_page


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.lasttag, []).append(text.strip())

    def said(self, part):
        return any(part in text for texts in self.texts.values() for text in texts)


class ReportTest(parameterized.TestCase):
    @classmethod
    def setUpClass(cls):
        """The page's command names the folder, so each test gets its copy in the same place."""
        cls.folder = Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))
        assert report_page.convert_hostile(cls.folder).status == 0
        cls.original = shutil.copytree(cls.folder, f"{cls.folder}.original")

    def setUp(self):
        shutil.rmtree(self.folder)
        shutil.copytree(self.original, self.folder)
        self.report = self.folder / "m.report.json"

    def test_the_page_has_the_verdict_the_pictures_the_ranges_and_the_reasons(self):
        page = Page(self.folder / "m.report.html")
        self.assertEqual(page.texts["h1"], ["PASSED: in.onnx"])
        self.assertLen([tag for tag, _ in page.tags if tag == "img"], 3)
        points = [(a["class"], float(a["cy"])) for tag, a in page.tags if tag == "circle"]
        ceiling = next(float(a["y1"]) for _, a in page.tags if a.get("class") == "limit")
        self.assertEqual([kind for kind, _ in points], ["fp16"] + ["fp32"] * 4)
        self.assertEqual([y < ceiling for _, y in points], [False, True, True, False, False])
        for entry in json.loads(self.report.read_text())["precision"]["plan"]["fp32"]:
            self.assertTrue(page.said(entry["reason"]), entry)

    def test_names_stay_text_and_nothing_is_loaded(self):
        page = Page(self.folder / "m.report.html")
        self.assertIn(f"Mul{report_page.HOSTILE}", page.texts["code"])
        self.assertNoCommonElements([tag for tag, _ in page.tags], ["script", "link", "b"])
        for _, attributes in page.tags:
            self.assertStartsWith(attributes.get("src", attributes.get("href", "data:")), "data:")

    def test_the_pages_command_reproduces_the_report(self):
        before = self.report.read_text()
        self.report.unlink()
        commands.succeeding(*shlex.split(Page(self.folder / "m.report.html").texts["pre"][0])[1:])
        self.assertEqual(self.report.read_text(), before)

    def test_a_failed_run_and_a_check_have_pages_too(self):
        self.assertEqual(report_page.convert_hostile(self.folder, "--budget=1e-9").status, 1)
        self.assertEqual(Page(self.folder / "m.failed.html").texts["h1"], ["FAILED: in.onnx"])
        self.assertIn("failed", commands.enginesmith("verify", self.folder / "m.failed.json").err)
        graphs = self.folder / "in.onnx", self.folder / "m.onnx"
        for budget, verdict in ((0.01, "PASSED"), (1e-9, "FAILED")):
            commands.enginesmith("check", *graphs, "--samples", self.folder, "--budget", budget)
            self.assertStartsWith(Page(self.folder / "m.onnx.check.html").texts["h1"][0], verdict)

    def test_verify_accepts_a_moved_set_and_names_what_differs(self):
        moved = Path(shutil.copytree(self.folder, Path(self.create_tempdir(), "déployé")))
        report = moved / "m.report.json"
        report.write_bytes(b"\xef\xbb\xbf\r\n" + report.read_bytes().replace(b"\n", b"\r\n"))
        self.assertEqual(commands.succeeding("verify", report).out.count("VERIFIED"), 4)
        (moved / "m.plan.json").unlink()
        commands.succeeding("verify", report, moved / "m.onnx")
        content = bytearray((moved / "m.onnx").read_bytes())
        content[1000] ^= 1
        (moved / "m.onnx").write_bytes(content)
        outcome = commands.enginesmith("verify", report)
        self.assertEqual((outcome.status, outcome.out), (1, ""))
        self.assertRegex(outcome.err, "m.onnx has changed.*m.plan.json is missing")

    def test_verify_never_takes_a_gate_that_did_not_run_as_passed(self):
        stored = json.loads(self.report.read_text())
        stored["gates"][0] |= {"status": "not run", "reason": "no GPU"}
        self.report.write_text(json.dumps(stored))
        self.assertRegex(commands.succeeding("verify", self.report).out, "NOT RUN .*no GPU")
        self.assertEqual(commands.enginesmith("verify", self.report, "--all-gates").status, 1)

    @parameterized.parameters(
        ({"version": 3}, "Upgrade"),
        ({"files": {}}, "lists no files"),
        ({"files": {"../m.onnx": {"sha256": "", "bytes": 0}}}, "not beside it"),
        ({"gates": [{"name": 1}]}, "malformed at gates.0"),
    )
    def test_verify_refuses_a_report_that_it_cannot_rely_on(self, change, cause):
        self.report.write_text(json.dumps(json.loads(self.report.read_text()) | change))
        self.assertIn(cause, commands.refusal("verify", self.report))
