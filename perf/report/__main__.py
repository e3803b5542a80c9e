"""The command line of scripts/compare."""

import argparse
import io
import subprocess
import sys
from pathlib import Path

from .launch import build, build_engines, command_text, execute_all, say
from .plots import plots
from .results import RECORDS, Results
from .runs import DEFAULT_SUITES, ENGINES_LIBRARY, ROOT, SUITES, TESTS, Request, plan, this_machine
from .tables import report

FAILED, SKIPPED = 1, 77


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    return int(text)


def rank_counts(text: str) -> list[int]:
    counts = sorted({positive(count) for count in text.split(",")})
    if counts[0] < 2:
        raise argparse.ArgumentTypeError("a comparison needs 2 ranks or more")
    return counts


def test_names(text: str) -> list[str]:
    for name in text.split(","):
        if name not in TESTS:
            raise argparse.ArgumentTypeError(f"unknown test '{name}'; choose from: {', '.join(TESTS)}")
    return text.split(",")


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}")
    return Path(text)


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/compare",
        description="Times Weft beside NCCL, Open MPI and the bare kernels, and in the engines suite beside "
        "FlashInfer's and vLLM's kernels, which it downloads. Saves JSON, plots and tables.",
        epilog="Options after -- go to every weft-perf, and override the suite's own. "
        "The exit status is 1 if a run failed and 77 if none could run; a missed target is no failure.",
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (all but engines)")
    add(
        "--nccl", type=existing, metavar="LIB", help="NCCL's libnccl.so.2; without it Weft runs alone on GPUs"
    )
    add("--out", type=Path, metavar="DIR", help="(build/compare; with --report, its folder or build/report)")
    add("--ranks", type=rank_counts, default=[2, 4, 8], metavar="N,...", help="(2,4,8)")
    add("--only", type=test_names, default=TESTS, metavar="TEST,...", help="such as all_reduce (all)")
    add("--bin", type=existing, metavar="DIR", help="use the programs there; build and install nothing")
    add("--timeout", type=positive, default=60, metavar="SECONDS", help="for each run (60)")
    add("--dry-run", action="store_true", help="only print the commands")
    add(
        "--report",
        type=existing,
        nargs="+",
        metavar="PATH",
        help="only make tables and plots, from these JSON files or folders",
    )
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_intermixed_args(words[:end])
    options.perf_options = words[end + 1 :]
    for suite in options.suites:
        if suite not in SUITES:
            parser.error(f"unknown suite '{suite}'; choose from: {', '.join(SUITES)}")
    if options.bin and not (options.bin / "weft-perf").exists():
        parser.error(f"--bin: there is no weft-perf in {options.bin}")
    if options.bin and "engines" in options.suites and not (options.bin / ENGINES_LIBRARY).exists():
        parser.error(
            f"--bin: there is no {ENGINES_LIBRARY} in {options.bin}; scripts/build-flashinfer makes it"
        )
    return options


def draw_plots(results: Results, folder: Path) -> None:
    try:
        from .drawing import draw
    except ImportError as error:
        say(f"no plots were drawn ({error}); install matplotlib, then run scripts/compare --report")
        return
    for plot in plots(results):
        draw(plot, folder)


def write_report(paths: list[Path], folder: Path) -> bool:
    """Returns whether there was any result, and every file that was named could be used."""
    results = Results(paths)
    tables = report(results)
    print(tables, end="", flush=True)
    found = bool(results.sweeps or results.other_runs)
    if found or (folder / RECORDS).exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "report.md").write_text(tables, encoding="utf-8")
    if not found:
        for name, problem in results.problems.items():
            say(f"{name}: {problem}")
        say(f"no weft-perf result in {', '.join(map(str, paths))}")
        return False
    draw_plots(results, folder)
    say(f"report.md and the plots are in {folder}")
    return results.has_every_named_file


def report_folder(options: argparse.Namespace) -> Path:
    """A single folder of results also takes their report."""
    first, *others = options.report
    return options.out or (first if first.is_dir() and not others else ROOT / "build/report")


def compare(options: argparse.Namespace) -> int:
    request = Request(
        suites=list(dict.fromkeys(options.suites or DEFAULT_SUITES)),
        tests=options.only,
        ranks=options.ranks,
        programs=(options.bin or ROOT / "build/bin").absolute(),
        out=(options.out or ROOT / "build/compare").absolute(),
        nccl=options.nccl and options.nccl.absolute(),
        timeout=options.timeout,
        perf_options=options.perf_options,
    )
    runs = list(plan(request, this_machine()))
    if options.dry_run:
        for run in runs:
            print(f"# {run.name}: skipped: {run.why_skipped}" if run.why_skipped else command_text(run))
        return 0
    if not options.bin and not build():
        return FAILED
    needs_engines = any(run.name.startswith("engines-") and not run.why_skipped for run in runs)
    if not options.bin and needs_engines and not build_engines(request.programs):
        return FAILED
    request.out.mkdir(parents=True, exist_ok=True)
    outcomes = execute_all(request, runs)
    write_report([request.out], request.out)
    if any(outcome.startswith("failed") for outcome in outcomes):
        return FAILED
    return 0 if "done" in outcomes else SKIPPED


def main() -> int:
    options = parse(sys.argv[1:])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.report:
            return 0 if write_report(options.report, report_folder(options)) else FAILED
        return compare(options)
    except (OSError, subprocess.TimeoutExpired) as error:
        say(str(error))
        return FAILED


sys.exit(main())
