"""The commands, the output and the links that the README and the manual show."""

import json
import re
import shlex
from pathlib import Path

from absl.testing import parameterized

import enginesmith
from enginesmith.common.report.report import Report
from enginesmith.tools.cli import parser, summary

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text(encoding="utf-8")
PAGES = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "third_party/README.md",
    *(f"docs/{p.name}" for p in sorted(ROOT.glob("docs/*.md"))),
]


def commands_in(text):
    """Each command as the arguments that `enginesmith` gets."""
    for line in re.findall(
        r"^ {4}((?:tools/bazel run|enginesmith) .*)", text.replace("\\\n", ""), re.MULTILINE
    ):
        words = shlex.split(line, comments=True)
        if words[0] == "enginesmith" or words[2] == "//tools:enginesmith":
            yield words[1:] if words[0] == "enginesmith" else words[4:]
        elif model := re.fullmatch(r"//models/(\w+):export", words[2]):
            yield ["export", model[1], *words[4:]]


class ManualTest(parameterized.TestCase):
    def test_every_command_is_one_that_the_program_takes(self):
        found = [
            words
            for page in PAGES
            for words in commands_in((ROOT / page).read_text(encoding="utf-8"))
        ]
        self.assertGreater(len(found), 20)
        for words in found:
            with self.subTest(shlex.join(words)):
                module = parser.parser_for(words).parse_args(words).module
                self.assertTrue((ROOT / f"tools/cli/commands/{module}.py").is_file())

    def test_every_target_in_the_readme_is_built(self):
        built = (ROOT / "tests/readme_targets.txt").read_text().split()
        self.assertContainsSubset(re.findall(r"//[\w/]+:\w+", README), built)

    def test_the_readmes_output_is_that_of_its_first_command(self):
        """`//models/stereo:fp16` is that command's own action. Figures differ between CPUs."""
        self.assertEqual(next(commands_in(README)), ["export", "stereo"])
        path = ROOT / "models/stereo/fp16_files/fast_foundationstereo.report.json"
        gates = Report.from_stored(json.loads(path.read_text()), path).gates
        printed, shown = (
            re.sub(r" +[\d.e-]+  limit|\d+ % of", "", t)
            for t in ("\n    ".join(summary.gate_table(gates)), README)
        )
        self.assertIn(printed, shown)

    def test_every_message_on_the_page_of_errors_is_one_of_the_programs(self):
        page = (ROOT / "docs/errors.md").read_text(encoding="utf-8")
        quoted = re.findall(r"^\| [^|`]*`([^`]+)`", page, re.MULTILINE)
        self.assertGreater(len(quoted), 20)
        source = "".join(file.read_text(encoding="utf-8") for file in ROOT.rglob("*.py"))
        joined = re.sub(r'"\s+f?"', "", source)
        self.assertEmpty([message for message in quoted if message not in joined])

    def test_the_reference_has_every_public_name(self):
        page = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
        self.assertContainsSubset(enginesmith.__all__, re.findall(r"`(\w+)[`(]", page))

    @parameterized.parameters(PAGES)
    def test_every_link_to_a_page_has_its_page_and_heading(self, page):
        text = (ROOT / page).read_text(encoding="utf-8")
        for target, heading in re.findall(r"\]\(([\w/.]+\.md|)(?:#([\w-]+))?\)", text):
            linked = ((ROOT / page).parent / target).read_text(encoding="utf-8") if target else text
            titles = re.findall(r"^#+ (.*)", linked.lower(), re.MULTILINE)
            self.assertIn(
                heading,
                ["", *(re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles)],
                target,
            )
