"""Which processes the comparison starts, and their command lines."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WITH_MPS, MPS_GUARD = str(ROOT / "scripts/with-mps"), str(ROOT / "scripts/mps-guard")
COLLECTIVES = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall", "sendrecv")
HOST_COLLECTIVES = ("all_reduce", "all_gather")
UNEVEN = ("broadcasts", "broadcasts_skewed", "reduces", "reduces_skewed")

# Unless NCCL sizes its kernels' stacks at init, a collective's first call can stall on a shared GPU.
NCCL_ON_A_SHARED_GPU = {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_SET_STACK_SIZE": "1"}

EVERY = ",".join(COLLECTIVES)
FULL_RANGE = "-b 1K -e 256M -f 4 -G 1"
# An odd count stays odd only under an odd factor, so these sweeps have sizes, and a neighbour, of their own.
ODD_STEPS = "-e 256M -f 5 -G 1"

# The inference engines' kernels, and the shapes of the fused norm that are timed beside them.
ENGINES_LIBRARY = "weft-perf-flashinfer.so"
NORM_ROWS, NORM_HIDDEN = ("1", "8", "32", "128", "512"), ("4096", "8192")
NORM_SHAPES = f"--rows {','.join(NORM_ROWS)} --hidden {','.join(NORM_HIDDEN)} --fp8"
# moe ignores sizes, but without -b weft-perf would refuse a user's -e below 32M.
MOE = "moe --tokens 1,4,16,32,128 -b 1 -G 1 -w 1"

# A sweep is one weft-perf process for each rank count. weft-perf rounds a block for each rank to 16 bytes, so
# only the collectives without such blocks can have odd counts.
SWEEPS = {
    "graphs": f"{EVERY},gate,all_reduce_norm {FULL_RANGE} --rows 1,8,32",
    "engines": f"all_reduce,all_reduce_norm -b 8K -e 4M -f 2 -G 1 {NORM_SHAPES}",
    "shm": f"{EVERY} {FULL_RANGE}",
    "int8": "all_reduce -b 1M -e 256M -f 4 -G 1",
    "eager": "all_reduce -b 1K -e 64K -f 4",
    "windows": f"all_reduce {FULL_RANGE} -R 2",
    "aligned": f"{EVERY} -b 1024 {ODD_STEPS}",
    "offset": f"{EVERY} -b 1024 {ODD_STEPS} --offset 2",
    "odd": f"all_reduce,broadcast,sendrecv -b 1026 {ODD_STEPS}",
    "host": f"{','.join(HOST_COLLECTIVES)} -b 4 -e 64M -f 4",
    "uneven": f"{','.join(UNEVEN)} -b 16K -e 64M -f 4 -G 1 -w 1",
    "moe": MOE,
    "engines-moe": MOE,
    "tcp-small": "all_reduce -b 1K -e 256K -f 4 -G 1 -w 1",
    "tcp": "all_reduce -b 1M -e 256M -f 4 -G 1 -w 1 -n 3",  # the largest call takes 0.1 s
    "islands": "all_reduce -b 1K -e 4M -f 4 -G 1 -w 1",
}
# The sweeps that run only at some rank counts: those at which they have targets.
RANK_COUNTS = {
    **dict.fromkeys(("uneven", "moe", "engines-moe"), (4, 8)),
    **dict.fromkeys(("tcp-small", "tcp"), (2, 4)),
    "islands": (4,),
}
RANKS_A_HOST = {"tcp-small": 1, "tcp": 1, "islands": 2}
SUITES = {
    "graphs": ("graphs",),
    "eager": ("eager",),
    "windows": ("windows",),
    "alignment": ("aligned", "offset", "odd"),
    "pcie": ("shm", "int8"),
    "uneven": ("uneven",),
    "moe": ("moe",),
    "tcp": ("tcp-small", "tcp", "islands"),
    "floors": (),
    "host": ("host",),
    "engines": ("engines", "engines-moe"),
}
DEFAULT_SUITES = [suite for suite in SUITES if suite != "engines"]  # which needs a download
# Through host memory, as between cards without peer access.
WITHOUT_P2P = {"WEFT_TRANSPORTS": "shm", "NCCL_P2P_DISABLE": "1"}
WITHOUT_RDMA = {"NCCL_NET": "Socket"}  # both libraries read it
MORE_SOCKETS = {"NCCL_SOCKET_NTHREADS": "2", "NCCL_NSOCKS_PERTHREAD": "2"}  # NCCL's best for large calls
SETTINGS = {
    "shm": WITHOUT_P2P,
    "int8": WITHOUT_P2P | {"WEFT_WIRE": "int8"},
    "tcp-small": WITHOUT_RDMA,
    "tcp": WITHOUT_RDMA | MORE_SOCKETS,
    "islands": WITHOUT_RDMA,
}
TESTS = (*COLLECTIVES, *UNEVEN, "gate", "all_reduce_norm", "moe")


@dataclass(frozen=True)
class Machine:
    gpus: int
    cpus: int
    has_mps: bool


@dataclass(frozen=True)
class Request:
    suites: Sequence[str]
    tests: Sequence[str]
    ranks: Sequence[int]
    programs: Path
    out: Path
    nccl: Path | None
    timeout: int
    perf_options: Sequence[str]


@dataclass(frozen=True)
class Run:
    name: str
    command: Sequence[str] = ()
    settings: dict[str, str] = field(default_factory=dict)
    prints_json: bool = False
    why_skipped: str | None = None


def count_gpus() -> int:
    if not shutil.which("nvidia-smi"):
        return 0
    listing = subprocess.run(
        ["nvidia-smi", "--list-gpus"], capture_output=True, text=True, check=False, timeout=60
    )
    present = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return present
    return min(present, sum(name != "" and not name.startswith("-") for name in visible.split(",")))


def this_machine() -> Machine:
    return Machine(count_gpus(), len(os.sched_getaffinity(0)), bool(shutil.which("nvidia-cuda-mps-control")))


def block_cap(ranks: int) -> int:
    """Every rank's blocks must be resident at once on a shared GPU."""
    return max(min(32, 128 // ranks), 1)


def limited(request: Request, command: Sequence[str], under_mps: bool = False) -> list[str]:
    """Each run has an MPS daemon of its own, so that one that goes wrong spoils no other."""
    limit = [WITH_MPS, MPS_GUARD] if under_mps else ["timeout", "--foreground", "-k", "5"]
    return [*limit, str(request.timeout), *command]


def mpirun(ranks: int, binding: str, under_mps: bool = False) -> list[str]:
    guard = [MPS_GUARD, "0"] if under_mps else []
    return ["mpirun", "--oversubscribe", "--bind-to", binding, "-np", str(ranks), *guard]


def posing_as_hosts(sweep: str) -> list[str]:
    """Goes before a rank's command. It drops the user's settings that would change what the sweep times."""
    if sweep not in RANKS_A_HOST:
        return []
    dropped = [name for name in ("WEFT_HOST_ID", *MORE_SOCKETS) if name not in SETTINGS[sweep]]
    host = f"NCCL_HOSTID=h$((OMPI_COMM_WORLD_RANK / {RANKS_A_HOST[sweep]}))"
    return ["sh", "-c", f'unset {" ".join(dropped)}; export {host}; exec "$@"', "sh"]


def runs_at(sweep: str, ranks: int) -> bool:
    return sweep not in RANK_COUNTS or ranks in RANK_COUNTS[sweep]


def tests_in(request: Request, sweep: str) -> list[str]:
    return [test for test in SWEEPS[sweep].split()[0].split(",") if test in request.tests]


def perf_command(request: Request, sweep: str, ranks: int, options: Sequence[str]) -> list[str]:
    tests, flags = ",".join(tests_in(request, sweep)), SWEEPS[sweep].split()[1:]
    perf = [str(request.programs / "weft-perf"), tests, *flags, "--samples", "3", *options]
    return [*perf, *request.perf_options, "--json", str(request.out / f"{sweep}-{ranks}.json")]


def host_run(request: Request, machine: Machine, ranks: int) -> Run:
    name = f"host-{ranks}"
    if ranks > machine.cpus:
        return Run(name, why_skipped=f"{ranks} ranks would share {machine.cpus} CPUs")
    options = ["--memory", "host", "-d", "float,bfloat16", "--against", "mpi"]
    command = mpirun(ranks, "core:overload-allowed") + perf_command(request, "host", ranks, options)
    return Run(name, limited(request, command))


def gpu_run(request: Request, machine: Machine, sweep: str, ranks: int) -> Run:
    name, shares = f"{sweep}-{ranks}", ranks > machine.gpus
    if not machine.gpus:
        return Run(name, why_skipped="there is no GPU")
    if shares and not machine.has_mps:
        return Run(name, why_skipped="processes that share a GPU need MPS")
    if not runs_at(sweep, ranks):
        return Run(name, why_skipped=f"it runs only at {' or '.join(map(str, RANK_COUNTS[sweep]))} ranks")
    options = ["--memory", "cuda", "-d", "bfloat16"]
    settings = dict.fromkeys(("WEFT_MAX_CTAS", "NCCL_MAX_CTAS"), str(block_cap(ranks))) | SETTINGS.get(
        sweep, {}
    )
    if sweep in SUITES["engines"]:
        if ranks not in (2, 4, 8):
            return Run(name, why_skipped="the engines' kernels take 2, 4 or 8 ranks")
        options += ["--against", f"flashinfer:{request.programs / ENGINES_LIBRARY}"]
        # FlashInfer is written to fill a GPU that it has to itself, so a cap would flatter Weft there.
        settings = settings if shares else {}
    elif request.nccl and sweep not in SUITES["alignment"]:
        options += ["--against", str(request.nccl)]
        settings |= NCCL_ON_A_SHARED_GPU if shares else {}
    command = mpirun(ranks, "none", shares) + posing_as_hosts(sweep)
    command += perf_command(request, sweep, ranks, options)
    return Run(name, limited(request, command, shares), settings)


def floors_run(request: Request, machine: Machine, what: str) -> Run:
    """The sums are one process and need no MPS. A launch costs more under it, as the libraries' do."""
    name = f"floors-{what}"
    if not machine.gpus:
        return Run(name, why_skipped="there is no GPU")
    under_mps = what == "launch" and machine.has_mps and max(request.ranks) > machine.gpus
    command = limited(request, [str(request.programs / "weft-floors"), what], under_mps)
    return Run(name, command, prints_json=True)


def plan(request: Request, machine: Machine) -> Iterator[Run]:
    for suite in request.suites:
        if suite == "floors":
            yield from (floors_run(request, machine, what) for what in ("sums", "launch"))
        for ranks in request.ranks:
            for sweep in SUITES[suite]:
                if not tests_in(request, sweep):
                    continue
                if suite == "host":
                    yield host_run(request, machine, ranks)
                else:
                    yield gpu_run(request, machine, sweep, ranks)
