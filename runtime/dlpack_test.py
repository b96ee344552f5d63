"""Against PyTorch's own DLPack, on the host's memory."""

import weakref
from unittest import mock

import numpy as np
import torch
from absl.testing import parameterized

from enginesmith.common.base.errors import InputError
from enginesmith.runtime import dlpack, mock_gpu


class Elsewhere:
    """A tensor that says it is on a GPU."""

    def __init__(self, tensor, number=0):
        self.tensor, self.number = tensor, number

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, stream):
        self.stream = stream
        return self.tensor.__dlpack__()


class DlpackTest(parameterized.TestCase):
    @parameterized.parameters("float32", "float16", "bfloat16", "int64", "uint8", "bool")
    def test_a_tensor_goes_in_and_comes_out_uncopied(self, kind):
        tensor = torch.arange(12).reshape(3, 4).to(getattr(torch, kind))[1:]
        taken = dlpack.taken("x", given := Elsewhere(tensor), stream=7)
        self.assertEqual(
            (taken.address, taken.shape, taken.dtype.name), (tensor.data_ptr(), (2, 4), kind)
        )
        self.assertEqual(given.stream, 7)
        with mock.patch.object(dlpack, "CUDA", 1):  # The host
            back = torch.from_dlpack(taken)
        self.assertTrue(back.data_ptr() == tensor.data_ptr() and torch.equal(back, tensor))
        np.testing.assert_array_equal(
            dlpack.taken("x", tensor, None).astype(float), tensor.double()
        )

    def test_a_result_lives_as_long_as_its_taker_needs_it(self):
        result = mock_gpu.on_gpu(np.ones(3, np.float32))
        with mock.patch.object(dlpack, "CUDA", 1):
            alive, tensor = weakref.ref(result), torch.from_dlpack(result)
        del result
        self.assertIsNotNone(alive())
        del tensor
        self.assertIsNone(alive())

    @parameterized.parameters(
        (Elsewhere(torch.ones(2, 3).T), 7, "not contiguous"),
        (Elsewhere(torch.ones(2), 1), 7, "on GPU 1, and the model is on GPU 0"),
        (Elsewhere(torch.ones(2)), None, "takes its inputs from the host"),
        (torch.ones(2, requires_grad=True), None, "detach"),
        ([1.0], None, "is a list"),
    )
    def test_another_value_is_refused(self, value, stream, cause):
        with self.assertRaisesRegex(InputError, f"'x' .*{cause}"):
            dlpack.taken("x", value, stream)
