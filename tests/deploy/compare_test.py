"""From one release's report to the next."""

import json
from pathlib import Path

from absl.testing import parameterized

from enginesmith.tests.support import commands
from enginesmith.tests.support.deployed import DeployCase, exported, made


class CompareTest(DeployCase):
    def worse(self, new, *flags):
        outcome = commands.enginesmith(
            "compare", self.report, new, "--fail-on-regression", "--json", *flags
        )
        found = [
            change["text"]
            for change in json.loads(outcome.out)["changes"]
            if change["is_regression"]
        ]
        self.assertEqual(outcome.status, bool(found))
        commands.succeeding("compare", self.report, new)
        return "\n".join(found)

    def test_the_same_and_a_wider_range_are_no_regression(self):
        self.assertIn(
            "Nothing changed", commands.succeeding("compare", self.report, self.report).out
        )
        self.assertEqual(
            self.worse(exported(self.scratch, made(largest=7)).path, "--tolerance=1"), ""
        )

    def test_other_weights_are_a_change_even_with_the_same_errors(self):
        old, new = (
            exported(Path(self.create_tempdir()), made(lambda x, _, k=k: x * k), until="onnx").path
            for k in (2, 4)
        )
        self.assertIn(
            "other weights or nodes in m.onnx", commands.succeeding("compare", old, new).out
        )

    def test_a_narrower_contract_and_a_gate_that_is_gone(self):
        said = self.worse(exported(self.scratch, made(largest=4, outputs=["y"]), until="onnx").path)
        self.assertRegex(
            said, r"output output: .* -> none\naxis batch: 1:2:6 -> 1:2:4\nfp16: passed -> not run"
        )

    @parameterized.parameters(
        (("gates", 1, "figures", 0, "value"), 0.004, "fp16: fp16_error .* -> 0.004"),
        (("gates", 1, "figures", 0, "limit"), 0.02, "limit 0.01 -> 0.02"),
        (("gates", 1, "status"), "failed", "passed -> failed"),
        (("precision", "fp16_share"), 0.5, "100.0% .* -> 50.0%"),
        (("engine", "weight_bytes"), 10**7, "engine weights .* -> 10.0 MB"),
        (("engine", "kernels", "kernels"), 40, r"\d kernels?, .* -> 40 kernels"),
    )
    def test_each_kind_of_regression_fails_the_job(self, place, value, said):
        part = content = json.loads(self.report.read_text())
        for key in place[:-1]:
            part = part[key]
        part[place[-1]] = value
        (new := self.scratch / "new.json").write_text(json.dumps(content), encoding="utf-8-sig")
        self.assertRegex(self.worse(new), said)
