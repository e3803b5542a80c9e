"""The worker class of a server that is being timed. Importing it changes PyTorch's CUDA graphs."""

import ctypes
import functools
import os
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.v1.worker import gpu_worker

from .measure import FULL_BATCH_STEP, ROUNDS

UNTIMED_REPLAYS, TIMED_REPLAYS = 5, 30

_replay, _capture_begin = torch.cuda.CUDAGraph.replay, torch.cuda.CUDAGraph.capture_begin


@functools.cache
def _completed_event() -> Any:
    event = torch.cuda.Event()
    event.record()
    event.synchronize()
    return event


def _call_driver(function: str, *arguments: Any) -> None:
    if error := getattr(ctypes.CDLL("libcuda.so.1"), function)(*arguments):
        raise RuntimeError(f"{function} failed with error {error}")


def _capture_with_branch(graph: Any, *arguments: Any, **options: Any) -> None:
    """Adds the node that add_branch adds in src/engine/cuda/order.c."""
    event = ctypes.c_void_p(_completed_event().cuda_event)
    _capture_begin(graph, *arguments, **options)
    stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
    status, handle, node = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_void_p()
    wanted = (ctypes.byref(status), None, ctypes.byref(handle), None, None)
    _call_driver("cuStreamGetCaptureInfo_v2", stream, *wanted)
    _call_driver("cuGraphAddEventWaitNode", ctypes.byref(node), handle, None, ctypes.c_size_t(0), event)


def _microseconds_a_replay(graph: Any) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(UNTIMED_REPLAYS):  # these bring the ranks into step
        _replay(graph)
    start.record()
    for _ in range(TIMED_REPLAYS):
        _replay(graph)
    end.record()
    end.synchronize()
    return start.elapsed_time(end) * 1e3 / TIMED_REPLAYS


@dataclass
class _Timing:
    replays_until_timed: int = 0
    microseconds: list[float] = field(default_factory=list)


_timing = _Timing()


def _replay_and_time(graph: Any) -> None:
    """A graph is timed within a step, since only then do its inputs hold a real batch."""
    _replay(graph)
    _timing.replays_until_timed -= 1
    if _timing.replays_until_timed == 0:
        _timing.microseconds = [_microseconds_a_replay(graph) for _ in range(ROUNDS)]


class Worker(gpu_worker.Worker):
    def end_warm_up(self) -> None:
        """For shared_gpu.Worker."""

    def time_a_coming_step(self) -> None:
        _timing.replays_until_timed, _timing.microseconds = FULL_BATCH_STEP, []

    def graph_times(self) -> list[float]:
        return _timing.microseconds


torch.cuda.CUDAGraph.replay = _replay_and_time
if os.environ.get("TIME_VLLM_BRANCH"):
    torch.cuda.CUDAGraph.capture_begin = _capture_with_branch
