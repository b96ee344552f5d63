"""How a command ends when its files, its reader or its machine get in the way."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import GraphCase, W, graph
from enginesmith.tools.cli import endings

COMMAND = (sys.executable, "-m", "enginesmith.tools.cli.main")
# Stands for a builder that is a wrapper script. It tests our side only.
MOCK_TRTEXEC = """#!/bin/sh
echo '[TensorRT v100300]'
test "$1" = --help && exit
sleep 600 &
echo $! >"$0.tmp"; mv "$0.tmp" "$0.pid"
wait
"""


def until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


class JsonTest(GraphCase):
    @parameterized.parameters(
        (["verify", "missing.json"], "input", "Cannot read missing.json"),
        (["verify", "a", "--nonsense"], "input", "unrecognized arguments"),
        (["fp16"], "input", "required"),
    )
    def test_an_error_is_json_too(self, words, kind, cause):
        outcome = commands.enginesmith(*words, "--json")
        error = json.loads(outcome.out)["error"]
        self.assertEqual((outcome.status, error["exit_status"], error["kind"]), (2, 2, kind))
        self.assertIn(cause, error["message"])

    def test_a_failed_gate_gives_its_report_and_the_error(self):
        shown = json.loads(self.check(graph(), graph(w=W.T), "--json").out)
        self.assertEqual((shown["gates"][0]["status"], shown["error"]["kind"]), ("failed", "gate"))


class FilesTest(GraphCase):
    def test_a_refused_check_takes_back_its_earlier_page_and_no_other_file(self):
        self.assert_outcome(self.check(graph(), graph()), 0)
        (self.folder / "c.onnx").write_bytes(b"cut")
        (own := self.folder / "notes.html").write_text("<title>PASSED: my own</title>")
        words = (
            "check",
            self.folder / "model.onnx",
            self.folder / "c.onnx",
            "--samples",
            self.samples,
        )
        commands.refusal(*words)
        commands.refusal(*words, "-o", own)
        self.assertEqual(list(self.folder.glob("*.html")), [own])

    def test_no_command_overwrites_its_input(self):
        source = testing.saved(self.folder, graph(), "m.plan")
        (link := self.folder / "link.onnx").symlink_to(source)
        before = source.read_bytes()
        for words in (
            ("build", source, "-o", source, "--axis=N=1:1:1"),
            ("fp16", source, "--samples", self.samples, "-o", link),
            ("fp16", link, "--samples", self.samples, "-o", link),
        ):
            self.assertIn("one of its own inputs", commands.refusal(*words))
        self.assertEqual(source.read_bytes(), before)

    def test_a_loop_of_links_is_named(self):
        (loop := self.folder / "loop.onnx").symlink_to(loop)
        source = testing.saved(self.folder, graph())
        for words in (
            ("fp16", loop, "--samples", self.samples, "-o", self.folder / "h.onnx"),
            ("fp16", source, "--samples", loop, "-o", self.folder / "h.onnx"),
            ("fp16", source, "--samples", self.samples, "-o", loop / "h.onnx"),
            ("check", source, loop, "--samples", self.samples),
            ("verify", loop),
        ):
            self.assertRegex(commands.refusal(*words), "loop.onnx.*link")

    def test_a_signal_after_the_files_are_written_says_so(self):
        with mock.patch.object(endings, "succeeded", side_effect=KeyboardInterrupt):
            self.assert_outcome(self.convert(graph()), 130, "after its new files were written")
            outcome = commands.enginesmith("verify", self.folder / "half.report.json")
            self.assert_outcome(outcome, 130, "Earlier results are unchanged")


class ProcessTest(GraphCase):
    def test_a_closed_pipe_changes_nothing(self):
        source, (reader, writer) = testing.saved(self.folder, graph()), os.pipe()
        os.close(reader)
        for budget, status in ((0.01, 0), (1e-9, 1)):
            words = (
                "fp16",
                source,
                "--samples",
                self.samples,
                "-o",
                self.folder / "h.onnx",
                f"--budget={budget}",
            )
            done = subprocess.run([*COMMAND, *words], stdout=writer, stderr=writer, check=False)
            self.assertEqual(done.returncode, status)
        verify = *COMMAND, "verify", self.folder / "h.report.json", "-q"
        done = subprocess.run(verify, stdout=writer, stderr=subprocess.PIPE, check=False)
        self.assertEqual((done.returncode, done.stderr), (0, b""))

    def test_a_full_disk_during_a_build_is_not_blamed_on_the_graph(self):
        """A limit on the size of files stands for it."""
        words = (
            "build",
            testing.saved(self.folder, graph()),
            "-o",
            self.folder / "m.engine",
            "--axis=N=1:1:1",
        )
        limited = "/bin/sh", "-c", 'ulimit -f 4; exec "$@"', "-", *COMMAND, *words
        done = subprocess.run(limited, capture_output=True, text=True, check=False)
        self.assertRegex(done.stderr, "error: Cannot write the results to .*File too large")

    def test_a_killed_run_leaves_no_mock_builder(self):
        (program := self.folder / "trtexec").write_text(MOCK_TRTEXEC)
        program.chmod(0o755)
        words = "build", testing.saved(self.folder, graph()), "-o", self.folder / "m.engine"
        environment = os.environ | {"PATH": f"{self.folder}:{os.defpath}"}
        with subprocess.Popen(
            [*COMMAND, *words, "--backend=trtexec", "--axis=N=1:1:1"], env=environment
        ) as run:
            self.assertTrue(until((started := self.folder / "trtexec.pid").exists))
            self.assertFalse(is_gone(pid := int(started.read_text())))
            run.send_signal(signal.SIGKILL)
        self.assertTrue(until(lambda: is_gone(pid)))
