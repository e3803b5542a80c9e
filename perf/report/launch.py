"""Starts the runs, one at a time. Each leaves NAME.json, NAME.log and a record in runs.json."""

import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from .files import Unreadable, read_records, read_result
from .results import RECORDS
from .runs import ROOT, WITH_MPS, Request, Run
from .text import printable

TIMED_OUT = 124


def say(message: str) -> None:
    print(f"compare: {printable(message)}", file=sys.stderr, flush=True)


def build() -> bool:
    """weft-floors is a target only where there is CUDA."""
    script = """source scripts/common.sh
        install_build_packages || say "trying to build without them"
        configure build && build build --target weft-perf || exit
        ! grep -q WEFT_HAVE_CUDA=1 build/compile_commands.json || build build --target weft-floors"""
    return not subprocess.call(["bash", "-c", script, "compare"], cwd=ROOT, stdout=sys.stderr)


def build_engines(programs: Path) -> bool:
    return not subprocess.call([ROOT / "scripts/build-flashinfer", programs], stdout=sys.stderr)


def command_text(run: Run) -> str:
    return shlex.join([*(f"{name}={value}" for name, value in run.settings.items()), *run.command])


def environment(request: Request, run: Run) -> dict[str, str]:
    defaults = {
        "WEFT_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        # So that Weft names the rank that it waits for before the run is killed.
        "WEFT_TIMEOUT": str(max(request.timeout // 3, 1)),
    }
    return defaults | dict(os.environ) | run.settings


def execute(request: Request, run: Run, result: Path) -> str:
    """Output goes to files: an MPS daemon would hold a pipe open."""
    log_path = result.with_suffix(".log")
    with ExitStack() as files:
        log = files.enter_context(log_path.open("w"))
        output = files.enter_context(result.open("w")) if run.prints_json else log
        settings = environment(request, run)
        # Ctrl-C must not kill ranks under MPS. Such a run is left to finish, and to stop its daemon.
        status = subprocess.Popen(
            run.command,
            env=settings,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=log,
            start_new_session=WITH_MPS in run.command,
        ).wait()
    if status == TIMED_OUT:
        return f"failed: not done in {request.timeout} s; see {log_path.name}"
    if status:
        return f"failed: exit status {status}; see {log_path.name}"
    try:
        read_result(result)
    except Unreadable:
        return f"failed: wrote no JSON; see {log_path.name}"
    return "done"


def execute_all(request: Request, runs: Iterable[Run]) -> list[str]:
    """Returns the outcomes. The folder keeps the results of other runs, so a subset can be measured again."""
    records, outcomes = read_records(request.out / RECORDS), []
    for run in runs:
        if run.why_skipped:
            outcomes.append(f"skipped: {run.why_skipped}")
            records.setdefault(run.name, {"outcome": outcomes[-1]})
            say(f"{run.name}: {outcomes[-1]}")
        else:
            result, started = request.out / f"{run.name}.json", time.monotonic()
            result.unlink(missing_ok=True)
            outcomes.append(execute(request, run, result))
            seconds = round(time.monotonic() - started, 1)
            records[run.name] = {"outcome": outcomes[-1], "seconds": seconds, "command": command_text(run)}
            say(f"{run.name} ({seconds} s): {outcomes[-1]}")
        (request.out / RECORDS).write_text(json.dumps(records, indent=1) + "\n")
    return outcomes
