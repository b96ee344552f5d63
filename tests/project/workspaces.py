"""Tests that start Bazel themselves: `tools/bazel run //tests:workspaces`.

They need nginx, and install Bazel 8 and 9 from conda-forge. Every workspace borrows this one's
Python environment.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl.testing import absltest

CHECKOUT = Path(os.environ.get("BUILD_WORKSPACE_DIRECTORY", "."))
ENGINE = "//models/stereo:engine"
NGINX = """
daemon off; master_process off; pid {0}/pid; error_log {0}/errors; events {{}}
http {{
  access_log off; client_body_temp_path {0}/body; client_max_body_size 0;
  server {{ listen 127.0.0.1:{1}; root {0}/store; dav_methods PUT; create_full_put_path on; }}
}}"""
# Stand-ins for the registry's modules that Bazel 9's own tools load.
STAND_INS = {
    "rules_license": {"rules/BUILD": "", "rules/license.bzl": "def license(**kwargs):\n    pass\n"},
    "rules_shell": {
        "shell/BUILD": "",
        "shell/sh_binary.bzl": "def sh_binary(name, **_):\n    native.filegroup(name = name)\n",
    },
}


class WorkspaceCase(absltest.TestCase):
    def setUp(self) -> None:
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def checkout(self, name: str, version: str = "7.7.1") -> Path:
        files = subprocess.check_output(
            ["git", "ls-files", "-co", "--exclude-standard"], cwd=CHECKOUT, text=True
        )
        for file in files.splitlines():
            (self.scratch / name / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / file, self.scratch / name / file)
        (self.scratch / name / ".bazelversion").write_text(version)
        return self.scratch / name

    def bazel(self, checkout: Path, *words: str, inside: str = ".", status: int = 0) -> str:
        command = [
            str(checkout / "tools/bazel"),
            f"--output_base={checkout}.base",
            "--max_idle_secs=20",
            *words,
        ]
        environment = os.environ | {"ENGINESMITH_ENVIRONMENT": sys.prefix, "BAZEL_REAL": ""}
        done = subprocess.run(
            command,
            cwd=checkout / inside,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )
        self.assertEqual(done.returncode, status, (done.stdout + done.stderr)[-6000:])
        return done.stdout + done.stderr

    def executed(self, checkout: Path, *flags: str) -> dict[str, str]:
        """How each of our actions was satisfied while building the engine."""
        log = self.scratch / "actions.json"
        self.bazel(checkout, "build", ENGINE, f"--execution_log_json_file={log}", *flags)
        spawns = json.loads("[" + re.sub(r"}\s*{", "},{", log.read_text()) + "]")
        return {s["mnemonic"].removeprefix("Enginesmith"): s["runner"] for s in spawns}


class CacheTest(WorkspaceCase):
    def http_cache(self) -> str:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        (self.scratch / "nginx.conf").write_text(NGINX.format(self.scratch, port))
        server = subprocess.Popen(["nginx", "-e", "stderr", "-c", self.scratch / "nginx.conf"])
        self.addCleanup(server.wait)
        self.addCleanup(server.terminate)
        time.sleep(1)
        return f"--remote_cache=http://127.0.0.1:{port}"

    def test_a_second_checkout_builds_from_either_cache_and_changes_rebuild_the_least(self) -> None:
        disk, http = f"--disk_cache={self.scratch}/disk", self.http_cache()
        stages = ("Onnx", "Fp16", "Engine")
        first = self.executed(self.checkout("first"), disk, http)
        self.assertCountEqual([s for s, runner in first.items() if "sandbox" in runner], stages)
        second = self.checkout("second")
        self.assertEqual(self.executed(second, disk), dict.fromkeys(stages, "disk cache hit"))
        self.bazel(second, "clean")
        self.assertEqual(self.executed(second, http), dict.fromkeys(stages, "remote cache hit"))

        with (second / "models/hf/recipe.py").open("a") as file:
            file.write("# Another model changes.\n")
        self.assertEmpty(self.executed(second, http))
        build = second / "models/stereo/BUILD"
        build.write_text(
            build.read_text().replace('prefix = "",', 'prefix = "", engine_args = ["--tf32"],')
        )
        self.assertEqual(list(self.executed(second, http)), ["Engine"])

        build.write_text(
            build.read_text().replace(
                '["//models/pipeline"]', '["//models/pipeline", "//models/hf"]'
            )
        )
        self.assertIn("not visible", self.bazel(second, "build", "--nobuild", ENGINE, status=1))


class ExampleTest(WorkspaceCase):
    def check_example(self, checkout: Path, *flags: str) -> None:
        printed = self.bazel(checkout, "test", *flags, "//...", inside="tests/example")
        self.assertLen(re.findall(r"parity_test +PASSED", printed), 8, printed)
        self.assertTrue(
            (checkout / "tests/example/bazel-bin/norm.engine_files/norm.engine").is_file()
        )
        for made in (
            "bin/small_norm.int8_files/small_norm_int8.onnx",
            "bin/wide_edges.bf16_files/wide_edges_bf16.onnx",
            "bin/pair.engine_files/pair_front.engine",
            "bin/pair.engine_files/pair_back.engine",
            "bin/norm.triton_files/norm/config.pbtxt",
            "testlogs/norm.fp16_parity_test/test.outputs/check.html",
        ):
            self.assertTrue((checkout / f"tests/example/bazel-{made}").is_file(), made)
        if not shutil.which("nvidia-smi"):
            self.assertLen(re.findall(r"(trt|cuda)_parity_test +SKIPPED", printed), 10, printed)
            required = (
                "--define=enginesmith_gpu=required",
                "--test_output=errors",
                "//:norm.trt_parity_test",
            )
            self.assertIn(
                "needs a GPU",
                self.bazel(checkout, "test", *flags, *required, inside="tests/example", status=3),
            )

    def test_on_bazel_7(self) -> None:
        self.check_example(self.checkout("seven"))

    def test_on_bazel_8(self) -> None:
        self.check_example(self.checkout("eight", "8.7.0"))

    def test_on_bazel_9(self) -> None:
        checkout = self.checkout("nine", "9.0.0")
        self.bazel(checkout, "help")
        registry = self.registry(Path(f"{checkout}.base/install").resolve())
        self.check_example(checkout, f"--registry={registry.as_uri()}", "--lockfile_mode=off")

    def registry(self, install: Path) -> Path:
        """A registry of empty modules, for machines that cannot reach the central one."""
        root = self.scratch / "registry"
        needed = re.findall(
            r'bazel_dep\(name = "([\w-]+)", version = "([^"]+)"',
            (install / "embedded_tools/MODULE.bazel").read_text(),
        )
        for name, version in needed:
            source, entry = root / "sources" / name, root / "modules" / name / version
            module = f'module(name = "{name}", version = "{version}")\n'
            if name == "platforms":
                shutil.copytree(install / "platforms", source)
                module += 'host = use_extension("//host:extension.bzl", "host_platform")\n'
                module += 'use_repo(host, "host_platform")\n'
            files = {source / file: text for file, text in STAND_INS.get(name, {}).items()}
            files |= {source / "MODULE.bazel": module, entry / "MODULE.bazel": module}
            files[entry / "source.json"] = json.dumps({"type": "local_path", "path": str(source)})
            for path, text in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text)
        return root


if __name__ == "__main__":
    absltest.main()
