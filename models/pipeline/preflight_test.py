from unittest import mock

import torch
from absl.testing import absltest

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.module_recipe import recipe_for
from enginesmith.common.graph import files
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.preflight import refuse_early


class PreflightTest(absltest.TestCase):
    def test_buffers_count_towards_the_size_of_one_file(self):
        recipe = recipe_for(torch.nn.BatchNorm1d(100, affine=False), [torch.randn(2, 100)])
        options = ExportOptions(until="onnx", external_data=False)
        with mock.patch.object(files, "LARGEST_SINGLE_FILE", 1000):
            refuse_early(recipe, options)
        with mock.patch.object(files, "LARGEST_SINGLE_FILE", 500):
            self.assertRaisesRegex(InputError, "add -q fp16", refuse_early, recipe, options)
