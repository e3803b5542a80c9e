"""Starts and stops `vllm serve` on loopback, and sends it requests."""

import argparse
import contextlib
import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from report.runs import NCCL_ON_A_SHARED_GPU

BATCHES = (1, 32)
HOST = "127.0.0.1"
MPS_GUARD = Path(__file__).resolve().parents[2] / "scripts/mps-guard"

SHARED_GPU_OPTIONS = [
    "--worker-cls=serving.shared_gpu.Worker",
    "--distributed-executor-backend=mp",  # or vLLM refuses more ranks than GPUs
    "--gpu-memory-utilization=0.05",
    f"--kv-cache-memory-bytes={1 << 30}",
]
SHARED_GPU_SETTINGS = {
    **NCCL_ON_A_SHARED_GPU,
    "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1",  # FlashInfer's workspace is such memory
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
}
# The ranks' waiting kernels must leave half of the GPU free, or a late rank's matrix product may never start.
SHARED_GPU_BLOCKS = 64


class Failed(Exception):
    pass


@dataclass
class Server:
    port: int
    timeout: int

    def request(self, path: str, body: Any = None, dp_rank: int = 0) -> Any:
        headers = {"Content-Type": "application/json", "X-data-parallel-rank": str(dp_rank)}
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, self.timeout)) as connection:
            connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
            response = connection.getresponse()
            answer = response.read()
        if response.status != http.client.OK:
            raise Failed(f"{path} answered {response.status}: {answer[:300].decode(errors='replace')}")
        return json.loads(answer or "null")

    def call_workers(self, method: str) -> Any:
        """Calls a method of worker.Worker on every rank."""
        return self.request("/collective_rpc", {"method": method})["results"]


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def command_line(options: argparse.Namespace, port: int) -> list[str]:
    guard = [str(MPS_GUARD), "0"] if options.shared_gpu else []
    return [
        *guard,
        *options.command,
        *(SHARED_GPU_OPTIONS if options.shared_gpu else ["--worker-cls=serving.worker.Worker"]),
        *("--host", HOST, "--port", str(port)),
        *("--max-num-seqs", str(max(BATCHES)), "--no-enable-prefix-caching"),
        "-cc.cudagraph_mode=FULL_DECODE_ONLY",
        f"-cc.cudagraph_capture_sizes={json.dumps(BATCHES)}",
    ]


def environment(options: argparse.Namespace) -> dict[str, str]:
    """scripts/time-vllm has put this package on PYTHONPATH, where the workers find it too."""
    ranks = options.shared_gpu
    return {
        **(SHARED_GPU_SETTINGS | {"NCCL_MAX_CTAS": str(SHARED_GPU_BLOCKS // ranks)} if ranks else {}),
        **os.environ,
        "TIME_VLLM_BRANCH": "1" if options.branch else "",
        "VLLM_SERVER_DEV_MODE": "1",  # for /collective_rpc
        "VLLM_HOST_IP": HOST,
        "VLLM_NO_USAGE_STATS": "1",
    }


def wait_until_ready(server: Server, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + server.timeout
    while time.monotonic() < deadline:
        if process.poll() is not None:
            raise Failed(f"the server exited with status {process.returncode}")
        with contextlib.suppress(ConnectionError):
            server.request("/health")
            return
        time.sleep(0.1)
    raise Failed(f"the server was not ready in {server.timeout} s")


@contextlib.contextmanager
def serving(options: argparse.Namespace, log_path: Path) -> Iterator[Server]:
    """The server is in a session of its own, because Ctrl-C must not kill ranks under MPS."""
    server = Server(free_port(), options.timeout)
    with log_path.open("w") as log:
        process = subprocess.Popen(
            command_line(options, server.port),
            env=environment(options),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        wait_until_ready(server, process)
        yield server
    except (Failed, OSError, http.client.HTTPException) as error:
        raise Failed(f"{error}; see {log_path}") from None
    finally:
        process.terminate()
        process.wait()
