"""Saved results, sorted into the suites' runs and others, and read as series of times."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .files import Json, Unreadable, may_be_result, read_records, read_result
from .runs import SWEEPS, runs_at

RECORDS = "runs.json"
OUT_OF_PLACE, IN_PLACE = "out_of_place", "in_place"
MOE_WIDTH = 7168
# The baselines of a dispatch and its combine, as weft-perf names them.
NCCL_PAIR, WEFT_PAIR = "NCCL's allgather and reduce-scatter", "Weft's allgather and reduce-scatter"
FLASHINFER_ALL_TO_ALL = "FlashInfer's all-to-all"
MOE_SWEEPS = {NCCL_PAIR: "moe", WEFT_PAIR: "moe", FLASHINFER_ALL_TO_ALL: "engines-moe"}  # by baseline

Times = dict[tuple[int, str], float]  # microseconds, by size and placement
Ratios = dict[int, float]  # by size


def speedups(times: Times, other: Times) -> Ratios:
    """The other's time over ours. Each size counts with the worse of in place and out of place."""
    ratios: Ratios = {}
    for key in sorted(times.keys() & other.keys()):
        ratio = other[key] / times[key]
        ratios[key[0]] = min(ratio, ratios.get(key[0], ratio))
    return ratios


def out_of_place(times: Times) -> dict[int, float]:
    return {size: time for (size, placement), time in sorted(times.items()) if placement == OUT_OF_PLACE}


def distinct(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names)))


def release(library: Json) -> str:
    """MPI's version is the implementation's name too."""
    name, version = library["name"], library["version"]
    return str(version) if name in version else f"{name} {version}"


def provenance(runs: Sequence[Json]) -> str:
    """The devices, libraries and dates of the runs."""
    libraries = (run[key] for run in runs for key in ("weft", "peer") if run[key])
    versions = distinct(map(release, libraries))
    devices = distinct(rank["device_name"] for run in runs for rank in run["ranks"])
    return f"{devices}; {versions}; {distinct(run['date'][:10] for run in runs)}."


def lines_by_test(run: Json) -> dict[str, list[Json]]:
    """A test is a sweep over sizes, such as "reduce, float, sum, root 0"."""
    tests: dict[str, list[Json]] = {}
    for line in run["results"]:
        op = [] if line["op"] == "none" else [line["op"]]
        root = [] if line["root"] < 0 else [f"root {line['root']:.0f}"]
        tests.setdefault(", ".join([line["collective"], line["type"], *op, *root]), []).append(line)
    return tests


def moe_lines(run: Json) -> Iterator[tuple[int, str, Json]]:
    """Each line of the suites' width, after its tokens a rank and its routing."""
    for line in run.get("benchmarks", []):
        shape = re.fullmatch(rf"(uniform|skewed):(\d{{1,9}})x{MOE_WIDTH}", line["what"])
        if line["benchmark"] == "moe" and shape and line["time_us"] and line["baseline_us"]:
            yield int(shape[2]), shape[1], line


def sweep_datatype(sweep: str) -> str:
    return "float" if sweep == "host" else "bfloat16"


def sweep_of(path: Path, run: Json) -> str | None:
    """The suites' sweep that a file holds. It must be named as they name it, and be what their tables say."""
    sweep, _, ranks = path.stem.rpartition("-")
    lines = [(line["collective"], line["type"], line["bytes"]) for line in run["results"] if line["bytes"]]
    has_datatype = any(datatype == sweep_datatype(sweep) for _, datatype, _ in lines)
    fits = (
        sweep in SWEEPS
        and ranks == str(len(run["ranks"]))
        and runs_at(sweep, len(run["ranks"]))
        and run["settings"]["memory"] == ("host" if sweep == "host" else "cuda")
        and (any(moe_lines(run)) if sweep in MOE_SWEEPS.values() else has_datatype)
        and len(set(lines)) == len(lines)
    )
    return sweep if fits and run["ranks"] else None


class Results:
    """What is missing reads as empty. A run that gave wrong values is left out: its times mean nothing."""

    def __init__(self, paths: Sequence[Path]) -> None:
        """Each path is a file or a folder of files."""
        self.sweeps: dict[tuple[str, int], Json] = {}  # by sweep and rank count
        self.floors: list[Json] = []
        self.other_runs: dict[str, Json] = {}  # by file name
        self.problems: dict[str, str] = {}  # by the name of the run or file
        self.has_every_named_file = True
        for path in paths:
            if path.is_dir():
                self.add_folder(path, f"{path}/" if len(paths) > 1 else "")
            else:
                self.has_every_named_file &= self.add_file(path, str(path) if len(paths) > 1 else path.name)

    def add_folder(self, folder: Path, prefix: str) -> None:
        records = read_records(folder / RECORDS)
        failed = {name: record["outcome"] for name, record in records.items() if record["outcome"] != "done"}
        self.problems |= {prefix + name: outcome for name, outcome in failed.items()}
        for path in sorted(filter(may_be_result, folder.iterdir())):
            if path.name != RECORDS or not records:
                self.add_file(path, prefix + path.name)

    def add_file(self, path: Path, name: str) -> bool:
        """Returns whether it could be used."""
        run_name = name.removesuffix(".json")
        try:
            run = read_result(path)
        except Unreadable as cause:
            self.problems.setdefault(run_name, f"left out: {cause}")
            return False
        if run["format"] == "weft-floors":
            self.floors += run["results"]
        elif run["summary"]["wrong"]:
            self.problems[run_name] = f"left out: {run['summary']['wrong']} wrong values"
            return False
        elif (sweep := sweep_of(path, run)) and not self.run(sweep, len(run["ranks"])):
            self.sweeps[sweep, len(run["ranks"])] = run
        else:
            self.other_runs[name] = run
        return True

    def ranks(self, *sweeps: str) -> list[int]:
        return sorted({ranks for sweep, ranks in self.sweeps if not sweeps or sweep in sweeps})

    def run(self, sweep: str, ranks: int) -> Json:
        return self.sweeps.get((sweep, ranks), {})

    def runs(self, memory: str) -> list[Json]:
        return [run for run in self.sweeps.values() if run["settings"]["memory"] == memory]

    def lines(self, sweep: str, ranks: int, collective: str, datatype: str | None) -> Iterator[Json]:
        datatype = datatype or sweep_datatype(sweep)
        for line in self.run(sweep, ranks).get("results", []):
            if (line["collective"], line["type"]) == (collective, datatype) and line["bytes"]:
                yield line

    def times(
        self,
        sweep: str,
        ranks: int,
        library: str,
        collective: str = "all_reduce",
        datatype: str | None = None,
    ) -> Times:
        """`library` is weft or peer."""
        return {
            (line["bytes"], placement): line[placement][library]["time_us"]
            for line in self.lines(sweep, ranks, collective, datatype)
            for placement in (OUT_OF_PLACE, IN_PLACE)
            if line[placement][library] and line[placement][library]["time_us"]
        }

    def over_peer(self, sweep: str, ranks: int, collective: str = "all_reduce") -> Ratios:
        weft, peer = (self.times(sweep, ranks, library, collective) for library in ("weft", "peer"))
        return speedups(weft, peer)

    def benchmarks(self, ranks: int, name: str, sweep: str = "graphs") -> list[Json]:
        return [line for line in self.run(sweep, ranks).get("benchmarks", []) if line["benchmark"] == name]

    def fused_norms(self, ranks: int, fp8: bool) -> dict[str, Json]:
        """The lines that set Weft's fused norm beside FlashInfer's, by shape, such as "8 x 4096"."""
        return {
            line["what"].split(":")[1].replace("x", " x "): line
            for line in self.benchmarks(ranks, "all_reduce_norm", "engines")
            if line["variant"] and line["ratio"] and line["ratio"] > 0
            if line["what"].startswith("bfloat16:") and line["what"].endswith(":fp8") == fp8
        }

    def moe_times(self, ranks: int, baseline: str) -> tuple[Times, Times]:
        """Weft's times and the baseline's, from one run. They are by tokens a rank and routing."""
        lines = {
            (tokens, routing): line
            for tokens, routing, line in moe_lines(self.run(MOE_SWEEPS[baseline], ranks))
            if line["baseline"] == baseline
        }
        weft, other = (
            {key: line[field] for key, line in lines.items()} for field in ("time_us", "baseline_us")
        )
        return weft, other

    def on_one_gpu(self, ranks: int) -> bool:
        runs = [run for run in self.runs("cuda") if len(run["ranks"]) == ranks]
        return len({(rank["host"], rank["device"]) for run in runs for rank in run["ranks"]}) == 1

    def bare_sums(self, ranks: int) -> Times:
        """weft-floors' allreduces. Its ranks share one GPU, so they compare only with runs whose ranks do."""
        if not self.on_one_gpu(ranks):
            return {}
        lines = [line for line in self.floors if line["ranks"] == ranks and line["bytes"] and line["time_us"]]
        return {(line["bytes"], OUT_OF_PLACE): line["time_us"] for line in lines}

    def empty_launch(self, ranks: int) -> Times:
        """The time to launch an empty kernel, at each size of the eager sweep."""
        launches = [line["time_us"] for line in self.floors if line["kernel"] == "empty" and line["time_us"]]
        return {key: time for key in self.times("eager", ranks, "weft") for time in launches}
