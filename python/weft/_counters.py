"""What a communicator counts of its calls."""

from ctypes import c_size_t, c_uint64
from typing import NamedTuple

from . import _abi
from ._handle import Handle
from ._library import lib

_MOST_COUNTERS = 1024  # several times as many as there are functions and size classes


class Counter(NamedTuple):
    function: str  # as "weftAllReduce"
    max_bytes: int  # of a call in this size class
    calls: int
    bytes: int
    seconds: float


class RecentCall(NamedTuple):
    text: str
    collective: int | None  # its number, from 1; None for sends and receives
    seconds: float | None  # None if it was not timed, or has not ended
    running: bool


def read_counters(handle: Handle) -> list[Counter]:
    found, count = (_abi.weftCounter_t * _MOST_COUNTERS)(), c_size_t()
    handle.ask(lib.weftCommGetCounters, found, len(found), count)
    return [
        Counter(each.function.decode(), each.maxBytes, each.calls, each.bytes, each.nanoseconds / 1e9)
        for each in found[: count.value]
    ]


def read_zero_copy_calls(handle: Handle) -> int:
    calls = c_uint64()
    handle.ask(lib.weftCommGetZeroCopyCalls, calls)
    return calls.value


def read_recent_calls(handle: Handle) -> list[RecentCall]:
    found, count = (_abi.weftRecentCall_t * _abi.WEFT_RECENT_CALLS)(), c_size_t()
    handle.ask(lib.weftCommGetRecentCalls, found, len(found), count)
    return [
        RecentCall(
            each.text.decode(), each.collective or None, each.nanoseconds / 1e9 or None, bool(each.running)
        )
        for each in found[: count.value]
    ]
