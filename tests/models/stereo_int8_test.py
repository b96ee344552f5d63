"""The starter model in INT8, at a small size."""

import json
from pathlib import Path

from absl.testing import absltest

from enginesmith.tests.support import commands


class StereoInt8Test(absltest.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        self.output = self.folder / "m.onnx"

    def test_stereo_is_judged_in_pixels_and_against_the_truth(self):
        words = "export", "stereo", "--height=64", "--width=128", "--max_disp=64", "--valid_iters=1"
        words += "--precision=int8", "--until=int8", "--json", "-o", self.output
        figures = json.loads(commands.succeeding(*words).out)["gates"][1]["figures"]
        self.assertContainsSubset({"mean_px", "added_error_px"}, [f["metric"] for f in figures])
        reuse = f"--reuse-onnx={self.output}", f"--reuse-int8={self.folder}/m_int8.onnx"
        self.assertEqual(commands.enginesmith(*words, *reuse, "--limit=mean_px=0.001").status, 1)
