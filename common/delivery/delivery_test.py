import json
import subprocess
import sys
from pathlib import Path

from absl.testing import absltest

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.delivery.delivery import delivering
from enginesmith.common.delivery.staging import staged
from enginesmith.common.gates.gate import Gate
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.report import Report

SHA256_OF_ABC = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"


class DeliveryTest(absltest.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def deliver(self, files, then=lambda delivery: None, command="export"):
        with delivering(self.folder / "m", files, Report(command, "m")) as delivery:
            for ending, text in files.items():
                delivery.path(ending).write_text(text)
            then(delivery)

    def contents(self):
        return {
            p.name: p.read_text()
            for p in self.folder.iterdir()
            if p.suffix not in (".json", ".html")
        }

    def test_the_report_holds_each_files_digest(self):
        self.deliver({".onnx": "abc"})
        report = json.loads((self.folder / "m.report.json").read_text())
        record = {"sha256": SHA256_OF_ABC, "bytes": 3, "role": "side"}
        self.assertEqual(report["files"], {"m.onnx": record})
        self.assertEqual(report["version"], 2)

    def test_a_failed_gate_leaves_the_previous_set_and_says_why(self):
        self.deliver({".onnx": "old", ".engine": "old"})
        before = (self.folder / "m.report.json").read_text()
        failed = Gate("fp16", "a against b", "failed", reason="too far")
        with self.assertRaisesRegex(GateError, "too far"):
            self.deliver({".onnx": "new"}, lambda delivery: delivery.require(failed))
        self.assertEqual(self.contents(), {"m.onnx": "old", "m.engine": "old"})
        self.assertEqual((self.folder / "m.report.json").read_text(), before)
        self.assertFalse(json.loads((self.folder / "m.failed.json").read_text())["passed"])
        self.deliver({".onnx": "new"})
        self.assertFalse((self.folder / "m.failed.json").exists())

    def test_another_commands_failure_at_the_same_files_goes_and_any_other_stays(self):
        for stem in ("m_fp16", "m.engine", "n"):
            with (
                self.assertRaises(GateError),
                delivering(self.folder / stem, [], Report("build", "m")) as delivery,
            ):
                delivery.require(Gate("fp16", "a against b", "failed"))
        (self.folder / "m.onnx.check.html").write_bytes(
            (self.folder / "n.failed.html").read_bytes()
        )
        (self.folder / "m.engine.check.html").write_text("mine")
        self.deliver({".onnx": "new", "_fp16.onnx": "new", ".engine": "new"})
        pages = [path.name for path in self.folder.glob("*.html")]
        self.assertCountEqual(pages, ["m.report.html", "n.failed.html", "m.engine.check.html"])
        self.assertLen(list(self.folder.glob("*.failed.json")), 1)

    def test_a_shorter_run_takes_away_the_engine_of_the_old_graph(self):
        self.deliver({".onnx": "old", ".engine": "old"})
        self.deliver({".onnx": "new"})
        self.assertEqual(self.contents(), {"m.onnx": "new"})

    def test_files_that_the_user_changed_or_added_stay(self):
        self.deliver({".onnx": "old", ".engine": "old"})
        (self.folder / "m.engine").write_text("mine")
        (self.folder / "m.txt").write_text("notes")
        self.deliver({".onnx": "new"})
        self.assertEqual(self.contents(), {"m.onnx": "new", "m.engine": "mine", "m.txt": "notes"})

    def test_another_commands_files_stay(self):
        self.deliver({"_fp16.onnx": "exported"})
        self.deliver({".onnx": "converted"}, command="fp16")
        self.assertIn("m_fp16.onnx", self.contents())

    def test_a_failing_rename_puts_every_old_file_back(self):
        self.deliver({".onnx": "old", ".engine": "old"})
        with staged(self.folder) as staging, self.assertRaisesRegex(OSError, "No such file"):
            (staging.folder / "m.engine").write_text("new")
            staging.publish(["m.engine", "m.onnx"])
        self.assertEqual(self.contents(), {"m.onnx": "old", "m.engine": "old"})

    def test_a_full_disk_is_named_and_changes_nothing(self):
        self.deliver({".onnx": "old"})
        with self.assertRaisesRegex(StageError, "No space left"):
            self.deliver({".onnx": "new"}, lambda _: Path("/dev/full").write_text("more"))
        self.assertEqual(self.contents(), {"m.onnx": "old"})

    def test_what_a_killed_run_left_is_cleared_by_the_next(self):
        script = (
            "import os, pathlib, sys; from enginesmith.common.delivery.staging import staged\n"
            "with staged(pathlib.Path(sys.argv[1])): os._exit(9)"
        )
        subprocess.run([sys.executable, "-c", script, self.folder], check=False)
        self.assertLen(list(self.folder.iterdir()), 1)
        self.deliver({".onnx": "new"})
        self.assertEqual(self.contents(), {"m.onnx": "new"})

    def test_of_two_runs_at_once_the_last_to_finish_wins_whole(self):
        self.deliver(
            {".onnx": "slow"}, lambda _: self.deliver({".onnx": "fast", ".engine": "fast"})
        )
        self.assertEqual(self.contents(), {"m.onnx": "slow"})

    def test_a_folder_in_the_way_is_refused_before_the_work(self):
        (self.folder / "m.onnx").mkdir()
        with self.assertRaisesRegex(InputError, "a folder has that name"):
            self.deliver({".onnx": "new"}, lambda _: self.fail("the work began"))
