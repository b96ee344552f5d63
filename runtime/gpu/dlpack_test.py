"""Between PyTorch's DLPack and that of `cuda.core`, on the host's memory and a mock driver."""

import ctypes
import weakref

import numpy as np
import torch
from absl.testing import parameterized

from enginesmith.common.base.errors import InputError
from enginesmith.runtime.gpu import dlpack
from enginesmith.runtime.mocks.driver import on_gpu
from enginesmith.runtime.mocks.machine import with_gpu

HOST, CUDA = 1, 2


class Elsewhere:
    """A tensor that says it is on a GPU."""

    def __init__(self, tensor, number=0):
        self.tensor, self.number = tensor, number

    def __dlpack_device__(self):
        return CUDA, self.number

    def __dlpack__(self, stream, **others):
        self.stream = stream
        return on_device(self.tensor.__dlpack__(), CUDA)


def on_device(capsule, kind):
    """Rewrites the device of a DLTensor, which follows its address."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    ctypes.c_int.from_address(address + 8).value = kind
    return capsule


def in_pytorch(tensor):
    return torch.from_dlpack(on_device(tensor.__dlpack__(stream=9), HOST))


class DlpackTest(parameterized.TestCase):
    def setUp(self):
        with_gpu(self)

    def test_a_conjugated_view_keeps_its_sign_and_a_meta_tensor_is_refused(self):
        view = torch.tensor([1 + 2j, 3 - 4j]).conj()
        self.assertEqual(dlpack.taken("x", view.imag, None).tolist(), [-2, 4])
        self.assertEqual(dlpack.taken("x", view, None).tolist(), [1 - 2j, 3 + 4j])
        with self.assertRaisesRegex(InputError, "meta device"):
            dlpack.taken("x", torch.empty(2, device="meta"), None)

    @parameterized.parameters("float32", "float16", "bfloat16", "int64", "uint8", "bool")
    def test_a_tensor_goes_in_and_comes_out_uncopied(self, kind):
        tensor = torch.arange(12).reshape(3, 4).to(getattr(torch, kind))[1:]
        taken = dlpack.taken("x", given := Elsewhere(tensor), stream=7)
        self.assertEqual(
            (taken.address, taken.shape, taken.dtype.name), (tensor.data_ptr(), (2, 4), kind)
        )
        self.assertEqual(given.stream, 7)
        back = in_pytorch(taken)
        self.assertTrue(back.data_ptr() == tensor.data_ptr() and torch.equal(back, tensor))
        self.assertEqual(taken.readers, {9})
        np.testing.assert_array_equal(
            dlpack.taken("x", tensor, None).astype(float), tensor.double()
        )

    @parameterized.parameters(((),), ((0, 3),), ((1, 1, 2),))
    def test_any_shape_comes_out(self, shape):
        self.assertEqual(in_pytorch(on_gpu(np.ones(shape, np.float32))).shape, shape)

    def test_a_result_lives_as_long_as_its_taker_needs_it(self):
        result = on_gpu(np.ones(3, np.float32))
        alive, tensor = weakref.ref(result), in_pytorch(result)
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
