"""`tools/bazel` chooses a Bazel. The Bazels and the installer here are mocks."""

import shutil
import subprocess
from pathlib import Path

from absl.testing import absltest

ECHO = '#!/bin/sh\nprintf "%s|" "${0##*/}" "$@"\n'
INSTALLER = f"""#!/bin/sh
echo "$@" >> "$HOME/installs"
mkdir -p "$4/bin"
cat > "$4/bin/bazel-real" <<'END'
{ECHO}END
chmod +x "$4/bin/bazel-real"
"""


class LauncherTest(absltest.TestCase):
    def setUp(self):
        self.home = Path(self.create_tempdir())
        for folder in ("bin", "tools"):
            (self.home / folder).mkdir()
        shutil.copy(Path(__file__).parents[2] / "tools" / "bazel", self.home / "tools")
        (self.home / ".bazelversion").write_text("7.7.1\n")
        for name in (
            "bash",
            "cat",
            "chmod",
            "dirname",
            "flock",
            "head",
            "mkdir",
            "readlink",
            "rm",
            "touch",
        ):
            (self.home / "bin" / name).symlink_to(shutil.which(name))

    def add(self, name, text):
        (self.home / "bin" / name).write_text(text)
        (self.home / "bin" / name).chmod(0o755)

    def launch(self, **environment):
        # `tools` is on the path too, so the script must not take itself for a Bazel.
        environment |= {"HOME": str(self.home), "PATH": f"{self.home}/tools:{self.home}/bin"}
        command = [self.home / "tools" / "bazel", "run", "two words"]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    def test_with_nothing_it_says_what_to_install(self):
        done = self.launch()
        self.assertEqual(done.returncode, 2)
        self.assertIn("Install bazelisk", done.stderr)

    def test_the_pinned_version_is_installed_once(self):
        self.add("micromamba", INSTALLER)
        for _ in range(2):
            self.assertRegex(
                self.launch().stdout, r"^bazel-real\|--output_user_root=.*\|run\|two words\|$"
            )
        self.assertEqual((self.home / "installs").read_text().count("bazel=7.7.1"), 1)

    def test_a_failed_installation_shows_its_reason(self):
        self.add(
            "micromamba", '#!/bin/sh\ncase "$*" in *--quiet*) ;; *) echo no ijar ;; esac\nexit 1'
        )
        done = self.launch()
        self.assertEqual((done.returncode, done.stdout), (1, ""))
        self.assertIn("no ijar", done.stderr)

    def test_the_users_own_comes_first(self):
        for name, text in (("micromamba", INSTALLER), ("bazel", ECHO), ("chosen", ECHO)):
            self.add(name, text)
        self.assertEqual(self.launch().stdout, "bazel|run|two words|")
        self.assertEqual(
            self.launch(BAZEL_REAL=str(self.home / "bin" / "chosen")).stdout,
            "chosen|run|two words|",
        )
