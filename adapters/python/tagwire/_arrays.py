"""Describes arrays that have DLPack or `__cuda_array_interface__`, and no buffer protocol."""

import ctypes
from typing import Any, NamedTuple

from .errors import InvalidArgumentError

# These are DLPack's kinds of device. CUDA's pinned host memory is the host's.
_HOSTS, _GPUS = (1, 3), (2, 13)
# Both protocols give CUDA's legacy default stream the number that the driver does.
_DEFAULT_STREAM = 1
_READ_ONLY = 1
# The `struct` module's letters, for DLPack's code of a kind of number and its bits.
_FORMATS = {
    **{(0, 8 << size): letter for size, letter in enumerate("bhiq")},
    **{(1, 8 << size): letter for size, letter in enumerate("BHIQ")},
    **{(2, 32): "f", (2, 64): "d", (5, 64): "Zf", (5, 128): "Zd", (6, 8): "?"},
}


class Description(NamedTuple):
    owner: object
    start: int
    item_size: int
    shape: list[int]
    strides: list[int] | None
    format: str
    is_read_only: bool
    is_on_device: bool
    stream: int | None


class _Tensor(ctypes.Structure):
    _fields_ = [
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("dimensions", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    ]


class _VersionedTensor(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint32 * 2),
        ("manager_and_deleter", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    ]


_CapsuleCall = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)
_capsule_pointer = _CapsuleCall(("PyCapsule_GetPointer", ctypes.pythonapi))
_NameCall = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
_capsule_name = _NameCall(("PyCapsule_GetName", ctypes.pythonapi))


def _from_dlpack(array: Any) -> Description:
    device = int(array.__dlpack_device__()[0])
    if device not in _HOSTS + _GPUS:
        raise InvalidArgumentError(f"DLPack's device type {device} is neither the host nor CUDA")
    # The producer has the default stream wait for its work, and the transfer waits for that stream.
    stream = _DEFAULT_STREAM if device in _GPUS else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:
        capsule = array.__dlpack__(stream=stream)
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        versioned = _VersionedTensor.from_address(address)
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(address), 0
    item_size, odd_bits = divmod(tensor.bits * tensor.lanes, 8)
    if odd_bits:
        raise InvalidArgumentError("the array's items are not whole bytes")
    strides = tensor.strides[: tensor.dimensions] if tensor.strides else None
    # The capsule is never marked as used, so it frees the tensor when it is dropped.
    return Description(
        owner=capsule,
        start=tensor.data + tensor.byte_offset,
        item_size=item_size,
        shape=tensor.shape[: tensor.dimensions],
        strides=strides and [stride * item_size for stride in strides],
        format=_FORMATS.get((tensor.code, tensor.bits), "") if tensor.lanes == 1 else "",
        is_read_only=bool(flags & _READ_ONLY),
        is_on_device=stream is not None,
        stream=stream,
    )


def _from_cuda_array_interface(array: Any) -> Description:
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise InvalidArgumentError("a masked array cannot be transferred; send its mask apart")
    start, is_read_only = interface["data"]
    return Description(
        owner=array,
        start=start or 0,
        item_size=int(interface["typestr"][2:].partition("[")[0]),
        shape=interface["shape"],
        strides=interface.get("strides"),
        format="",
        is_read_only=bool(is_read_only),
        is_on_device=True,
        stream=interface.get("stream"),
    )


def describe(array: object, refusal: Exception) -> Description:
    """`refusal` is what the buffer protocol raised. DLPack comes first, since older versions of the
    other interface do not say which stream is writing the array."""
    if hasattr(array, "__dlpack__"):
        return _from_dlpack(array)
    if hasattr(array, "__cuda_array_interface__"):
        return _from_cuda_array_interface(array)
    raise TypeError(
        f"a {type(array).__name__} gives no memory by the buffer protocol, DLPack or "
        "__cuda_array_interface__"
    ) from refusal
