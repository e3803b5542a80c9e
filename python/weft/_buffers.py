"""Checks a tensor or an array, and finds its memory. Whoever holds one has imported its library already."""

import sys
from typing import Any, Protocol, TypeVar

from . import _abi
from ._errors import InvalidArgument

HOST = -1  # as a device


class Buffer(Protocol):
    """A torch.Tensor or a numpy.ndarray."""

    @property
    def dtype(self) -> Any: ...

    @property
    def shape(self) -> Any: ...


AnyBuffer = TypeVar("AnyBuffer", bound=Buffer)

# By the names that PyTorch, NumPy and ml_dtypes share.
_DATATYPES = {
    "int8": _abi.weftInt8,
    "uint8": _abi.weftUint8,
    "int32": _abi.weftInt32,
    "uint32": _abi.weftUint32,
    "int64": _abi.weftInt64,
    "uint64": _abi.weftUint64,
    "float16": _abi.weftFloat16,
    "float32": _abi.weftFloat32,
    "float64": _abi.weftFloat64,
    "bfloat16": _abi.weftBfloat16,
    "float8_e4m3fn": _abi.weftFloat8e4m3,
    "float8_e5m2": _abi.weftFloat8e5m2,
}
_NAMES = {datatype: name for name, datatype in _DATATYPES.items()}
ELEMENT_BYTES = dict(zip(_DATATYPES.values(), (1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1), strict=True))

_seen: dict[object, int] = {}  # printing a dtype takes longer than a small allreduce


def datatype_of(dtype: object, name: str) -> int:
    datatype = _seen.get(dtype)
    if datatype is None:
        datatype = _DATATYPES.get(str(dtype).removeprefix("torch."))
        if datatype is None:
            raise TypeError(f"{name} is of {dtype}; expected one of {', '.join(_DATATYPES)}")
        _seen[dtype] = datatype
    return datatype


def device_name(device: int) -> str:
    return "cpu" if device == HOST else f"cuda:{device}"


def _misplaced(name: str, place: object, device: int) -> InvalidArgument:
    return InvalidArgument(f"{name} is on {place}, but the communicator works on {device_name(device)}")


def _locate_array(array: Any, device: int, name: str, written: bool) -> tuple[int, int, int]:
    numpy = sys.modules.get("numpy")
    if not (numpy and isinstance(array, numpy.ndarray)):
        raise TypeError(f"{name} is a {type(array).__name__}; expected a torch.Tensor or a numpy.ndarray")
    if device != HOST:
        raise _misplaced(name, "cpu", device)
    flags = array.flags
    if not flags.c_contiguous:
        raise InvalidArgument(f"{name} is not contiguous")
    if written and not flags.writeable:
        raise InvalidArgument(f"{name} is read-only")
    return array.ctypes.data, array.size, datatype_of(array.dtype, name)


def locate(buffer: Any, device: int, name: str, written: bool) -> tuple[int, int, int]:
    """The buffer's address, count of elements and weftDataType_t."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(buffer, torch.Tensor)):
        return _locate_array(buffer, device, name, written)
    if not (buffer.is_cpu if device == HOST else buffer.is_cuda and buffer.get_device() == device):
        raise _misplaced(name, buffer.device, device)
    if buffer.layout is not torch.strided or not buffer.is_contiguous():
        raise InvalidArgument(f"{name} is not contiguous")
    if buffer.is_neg():
        raise InvalidArgument(f"{name} is a negated view, whose memory has the other sign; use resolve_neg()")
    if written and buffer.requires_grad and torch.is_grad_enabled():
        raise InvalidArgument(f"{name} requires grad, but autograd cannot follow Weft; use torch.no_grad()")
    return buffer.data_ptr(), buffer.numel(), datatype_of(buffer.dtype, name)


def locate_typed(buffer: object, device: int, name: str, written: bool, datatype: int) -> tuple[int, int]:
    """The address and count of a buffer whose type is settled."""
    address, count, found = locate(buffer, device, name, written)
    if found != datatype:
        raise TypeError(f"{name} is of {_NAMES[found]}; expected {_NAMES[datatype]}")
    return address, count


def locate_exact(buffer: object, device: int, name: str, written: bool, datatype: int, count: int) -> int:
    """The address of a buffer whose type and count are settled."""
    address, found = locate_typed(buffer, device, name, written, datatype)
    if found != count:
        raise InvalidArgument(f"{name} has {found} elements; expected {count}")
    return address


def type_or_float32(buffer: object, name: str, datatype: int) -> int:
    """The type to expect of a buffer that may be of `datatype` or of float32."""
    dtype = getattr(buffer, "dtype", None)
    is_float32 = dtype is not None and datatype_of(dtype, name) == _abi.weftFloat32
    return _abi.weftFloat32 if is_float32 else datatype


def locate_bytes(buffer: object, device: int, name: str, written: bool) -> tuple[int, int]:
    """The buffer's address and size."""
    address, count, datatype = locate(buffer, device, name, written)
    return address, count * ELEMENT_BYTES[datatype]


def locate_pair(data: object, out: object, device: int) -> tuple[int, int, int, int]:
    """sendbuff, recvbuff, count and datatype of a call whose output is like its input, or for None is it."""
    send, count, datatype = locate(data, device, "data", out is None)
    recv = send if out is None else locate_exact(out, device, "out", True, datatype, count)
    return send, recv, count, datatype
