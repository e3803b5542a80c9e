"""A communicator's collectives, sends and receives."""

from ctypes import c_int, sizeof
from typing import Any, NamedTuple, TypeVar

from . import _abi
from ._abi import Op
from ._buffers import AnyBuffer, Buffer, locate, locate_exact, locate_pair, locate_typed, type_or_float32
from ._errors import InvalidArgument, check
from ._handle import Handle
from ._library import lib
from ._scalars import int32

Residual = TypeVar("Residual", bound=Buffer | None)


class PreMulSum(NamedTuple):
    """A sum in which this rank's data is first multiplied by `scalar`, one element read as it runs."""

    scalar: Buffer


class Collectives:
    """Only a buffer's count of elements matters, not its shape. Without `out`, a call works in place.

    `max_ctas` limits the thread blocks of one call, and must be the same on all ranks.
    """

    _handle: Handle

    def _launch(self, function: Any, max_ctas: int | None, buffers: object, *arguments: object) -> None:
        config = None
        if max_ctas is not None:
            config = _abi.weftCollConfig_t(sizeof(_abi.weftCollConfig_t), int32(max_ctas, "max_ctas"))
        self._handle.launch(function, buffers, *arguments, self._handle.pointer, rest=(config,))

    def _reduce(
        self,
        function: Any,
        max_ctas: int | None,
        buffers: object,
        move: tuple[int, ...],
        op: Op | PreMulSum,
        *root: int,
    ) -> None:
        """`move` is sendbuff, recvbuff, count and datatype."""
        handle = self._handle
        if isinstance(op, Op):
            return self._launch(function, max_ctas, buffers, *move, op, *root)
        if not isinstance(op, PreMulSum):
            raise TypeError(f"op is a {type(op).__name__}; expected a weft.Op or a weft.PreMulSum")
        scalar, made = locate_exact(op.scalar, handle.device, "scalar", False, move[3], 1), c_int()
        with handle.calling:
            check(lib.weftRedOpCreatePreMulSum(made, scalar, move[3], _abi.weftScalarDevice, handle.live()))
            try:
                return self._launch(function, max_ctas, (buffers, op), *move, made, *root)
            finally:
                lib.weftRedOpDestroy(made, handle.pointer)

    def _gathering(self, data: Buffer, out: Buffer | None, has_out: bool) -> tuple[int, int, int, int]:
        device = self._handle.device
        send, count, datatype = locate(data, device, "data", False)
        recv = locate_exact(out, device, "out", True, datatype, count * self._handle.size) if has_out else 0
        return send, recv, count, datatype

    def _scattering(self, data: Buffer | None, out: Buffer, has_data: bool) -> tuple[int, int, int, int]:
        device, size = self._handle.device, self._handle.size
        recv, count, datatype = locate(out, device, "out", True)
        send = locate_exact(data, device, "data", False, datatype, count * size) if has_data else 0
        return send, recv, count, datatype

    def all_reduce(
        self,
        data: AnyBuffer,
        out: AnyBuffer | None = None,
        *,
        op: Op | PreMulSum = Op.SUM,
        max_ctas: int | None = None,
    ) -> AnyBuffer:
        """Returns the buffer that takes the result."""
        self._reduce(
            lib.weftAllReduceConfig, max_ctas, (data, out), locate_pair(data, out, self._handle.device), op
        )
        return data if out is None else out

    def reduce(
        self,
        data: Buffer,
        out: Buffer | None = None,
        *,
        root: int,
        op: Op | PreMulSum = Op.SUM,
        max_ctas: int | None = None,
    ) -> None:
        """Only the root is written to."""
        handle, root = self._handle, int32(root, "root")
        at_root = root == handle.rank
        move = locate_pair(data, out, handle.device) if at_root else self._gathering(data, None, False)
        self._reduce(lib.weftReduceConfig, max_ctas, (data, out), move, op, root)

    def broadcast(
        self, data: AnyBuffer, out: AnyBuffer | None = None, *, root: int, max_ctas: int | None = None
    ) -> AnyBuffer:
        """Returns the buffer that takes the root's data."""
        handle = self._handle
        move = locate_pair(data, out, handle.device)
        self._launch(lib.weftBroadcastConfig, max_ctas, (data, out), *move, int32(root, "root"))
        return data if out is None else out

    def all_gather(self, data: Buffer, out: AnyBuffer, *, max_ctas: int | None = None) -> AnyBuffer:
        """`out` takes every rank's data, in rank order. `data` may be this rank's part of it."""
        self._launch(lib.weftAllGatherConfig, max_ctas, (data, out), *self._gathering(data, out, True))
        return out

    def gather(
        self, data: Buffer, out: Buffer | None = None, *, root: int, max_ctas: int | None = None
    ) -> None:
        """Only the root needs `out`."""
        handle, root = self._handle, int32(root, "root")
        move = self._gathering(data, out, root == handle.rank)
        self._launch(lib.weftGatherConfig, max_ctas, (data, out), *move, root)

    def reduce_scatter(
        self, data: Buffer, out: AnyBuffer, *, op: Op | PreMulSum = Op.SUM, max_ctas: int | None = None
    ) -> AnyBuffer:
        """`out` takes this rank's part of the result, and may be that part of `data`."""
        self._reduce(
            lib.weftReduceScatterConfig, max_ctas, (data, out), self._scattering(data, out, True), op
        )
        return out

    def scatter(
        self, data: Buffer | None, out: AnyBuffer, *, root: int, max_ctas: int | None = None
    ) -> AnyBuffer:
        """Only the root needs `data`."""
        handle, root = self._handle, int32(root, "root")
        move = self._scattering(data, out, root == handle.rank)
        self._launch(lib.weftScatterConfig, max_ctas, (data, out), *move, root)
        return out

    def all_to_all(
        self, data: AnyBuffer, out: AnyBuffer | None = None, *, max_ctas: int | None = None
    ) -> AnyBuffer:
        """An equal part of `data` goes to each rank. Returns the buffer that takes theirs."""
        handle = self._handle
        send, recv, count, datatype = locate_pair(data, out, handle.device)
        if count % handle.size:
            raise InvalidArgument(f"data has {count} elements; expected a multiple of {handle.size}")
        self._launch(
            lib.weftAlltoAllConfig, max_ctas, (data, out), send, recv, count // handle.size, datatype
        )
        return data if out is None else out

    def all_reduce_residual_rms_norm(
        self,
        data: AnyBuffer,
        residual: Residual,
        weight: Buffer,
        epsilon: float,
        *,
        out: AnyBuffer | None = None,
        new_residual: Residual | None = None,
        weight_plus_one: bool = False,
        quantized: AnyBuffer | None = None,
        scale: Buffer | None = None,
        row_scales: Buffer | None = None,
    ) -> tuple[AnyBuffer, Residual]:
        """Adds the ranks' sum of `data` to `residual`, and normalizes that over the last dimension.

        Returns the norm, in `out` or else `data`, and the sum, in `new_residual` or else `residual`.
        `residual` may be None. The residuals and `weight` are of data's type or of float32.

        With `quantized`, of float8_e4m3fn, the norm goes there instead and `out` or `data` gets the ranks'
        sum. It needs either `scale`, one float32, or `row_scales`, which gets a float32 for each row.
        """
        handle = self._handle
        device = handle.device
        send, recv, count, datatype = locate_pair(data, out, device)
        norm = _abi.weftNorm_t(
            sizeof(_abi.weftNorm_t), epsilon=float(epsilon), weightPlusOne=bool(weight_plus_one)
        )
        norm.residualType = datatype
        if residual is not None:
            norm.residualType = type_or_float32(residual, "residual", datatype)
            norm.residual = norm.newResidual = locate_exact(
                residual, device, "residual", new_residual is None, norm.residualType, count
            )
        elif new_residual is not None:
            norm.residualType = type_or_float32(new_residual, "new_residual", datatype)
        if new_residual is not None:
            norm.newResidual = locate_exact(
                new_residual, device, "new_residual", True, norm.residualType, count
            )
        norm.weightType = type_or_float32(weight, "weight", datatype)
        norm.weight, hidden = locate_typed(weight, device, "weight", False, norm.weightType)
        if not hidden or data.shape[-1:] != (hidden,):
            raise InvalidArgument(f"weight has {hidden} elements, but data's shape is {tuple(data.shape)}")
        rows = count // hidden
        if quantized is not None:
            norm.quantized = locate_exact(quantized, device, "quantized", True, _abi.weftFloat8e4m3, count)
        if scale is not None:
            norm.scale = locate_exact(scale, device, "scale", False, _abi.weftFloat32, 1)
        if row_scales is not None:
            norm.rowScales = locate_exact(row_scales, device, "row_scales", True, _abi.weftFloat32, rows)
        buffers = (data, out, residual, new_residual, weight, quantized, scale, row_scales)
        handle.launch(
            lib.weftAllReduceRmsNorm, buffers, send, recv, rows, hidden, datatype, norm, handle.pointer
        )
        normed = quantized if quantized is not None else data if out is None else out
        return normed, residual if new_residual is None else new_residual

    def barrier(self) -> None:
        """On a GPU it holds up the stream, not the caller."""
        self._handle.launch(lib.weftBarrier, None, self._handle.pointer)

    def send(self, data: Buffer, peer: int) -> None:
        """May wait for its receive, so calls that must progress together belong in a group."""
        handle = self._handle
        message = locate(data, handle.device, "data", False)
        handle.launch(lib.weftSend, data, *message, int32(peer, "peer"), handle.pointer)

    def recv(self, out: AnyBuffer, peer: int) -> AnyBuffer:
        handle = self._handle
        message = locate(out, handle.device, "out", True)
        handle.launch(lib.weftRecv, out, *message, int32(peer, "peer"), handle.pointer)
        return out
