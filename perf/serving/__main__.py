"""Starts a vLLM server, measures it, and prints a table of every result in the folder.

    scripts/time-vllm one-rank -- vllm serve MODEL
    scripts/time-vllm plugin -- weft exec vllm serve MODEL -tp 4
    scripts/time-vllm vllm --branch -- vllm serve MODEL -tp 4

Runs that share a folder may be started together, if their servers fit in the GPUs' memory. The servers then
start side by side, and take turns to be measured.
"""

import argparse
import fcntl
import json
import re
import shlex
import signal
import sys
from pathlib import Path

from report.text import printable

from .measure import measure, warm_up
from .server import Failed, serving
from .tables import results_table


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "scripts/time-vllm",
        usage="%(prog)s NAME [OPTION...] -- SERVER_COMMAND...",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("name", help="of the result's files, and of its row in the table")
    parser.add_argument("--out", type=Path, default=Path("build/vllm"), help="the folder (build/vllm)")
    parser.add_argument("--reference", default="one-rank", help="whose logprobs to compare with (one-rank)")
    parser.add_argument("--dp", type=int, default=1, help="data-parallel ranks, each of which gets a batch")
    parser.add_argument("--branch", action="store_true", help="give graphs the branch that Weft adds")
    parser.add_argument(
        "--shared-gpu",
        type=int,
        choices=range(1, 9),
        metavar="RANKS",
        help="put the server's RANKS ranks on GPU 0; run this script under scripts/with-mps",
    )
    parser.add_argument("--timeout", type=int, default=600, help="seconds for the start, or a request (600)")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:split])
    options.command = sys.argv[split + 1 :]
    if not options.command:
        parser.error("give the server's command after --")
    if any(word.partition("=")[0] in ("-cc", "--compilation-config") for word in options.command):
        parser.error("vLLM would drop a -cc in JSON for this script's own; write it as -cc.KEY=VALUE")
    if not re.fullmatch(r"\w[\w.+-]*", options.name):
        parser.error("a name has only letters, digits, and any of _.+- after its first")
    if options.dp < 1 or options.timeout < 1:
        parser.error("--dp and --timeout must be at least 1")
    return options


def run(options: argparse.Namespace) -> None:
    """Servers share the lock while they start, and hold it alone to be timed and to stop."""
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"{options.name}.json"
    log = path.with_suffix(".log")
    path.unlink(missing_ok=True)
    with (options.out / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        with serving(options, log) as server:
            warm_up(server, options.dp)
            fcntl.flock(lock, fcntl.LOCK_UN)
            fcntl.flock(lock, fcntl.LOCK_EX)
            result = {"command": shlex.join(options.command), "branch": options.branch}
            path.write_text(json.dumps(result | measure(server, options.dp)))
        print(results_table(options.out, options.reference))
    if b"failed to initialize flashinfer" in log.read_bytes().lower():
        print(f"time-vllm: vLLM may have run without FlashInfer's kernels; see {log}", file=sys.stderr)


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("time-vllm: terminated"))  # so that the server stops
    try:
        run(options)
    except (Failed, OSError) as error:
        sys.exit(f"time-vllm: {options.name}: {printable(str(error))}")


main()
