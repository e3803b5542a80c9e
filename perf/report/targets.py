"""Weft's speed targets, each held against the results at one rank count."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from .results import (
    FLASHINFER_ALL_TO_ALL,
    NCCL_PAIR,
    WEFT_PAIR,
    Ratios,
    Results,
    Times,
    out_of_place,
    speedups,
)
from .runs import COLLECTIVES, NORM_HIDDEN, NORM_ROWS, UNEVEN, runs_at
from .text import KIB, MIB, size_text, table

Span = tuple[int, int]
SMALL: Span = (KIB, 64 * KIB)
DECODE: Span = (8 * KIB, 4 * MIB)
LARGE: Span = (256 * KIB, 256 * MIB)
LARGEST: Span = (16 * MIB, 256 * MIB)
EVERY_SIZE: Span = (KIB, 256 * MIB)
ODD_SIZES: Span = (KIB, 5**7 * KIB)
HOST_ALL_REDUCE: Span = (4, 64 * MIB)
HOST_ALL_GATHER: Span = (64, 64 * MIB)  # the first size that has an element for each of 8 ranks
SMALL_GROUPS: Span = (16 * KIB, 256 * KIB)
EVERY_GROUP: Span = (16 * KIB, 64 * MIB)

NORM_CASES = {False: "fused norm", True: "fused norm with fp8 output"}
MOST_GPU_BYTES = 64 * MIB


@dataclass(frozen=True)
class Verdict:
    figure: str
    met: bool
    whole: bool = True  # the sizes reached both ends of the target's range

    def __str__(self) -> str:
        if not self.met:
            return f"{self.figure}: **missed**"
        return f"{self.figure}: {'met' if self.whole else 'met in part of the range'}"


Check = tuple[str, str, Verdict | None]  # the case, its target, and None if it was not measured


def judge(ratios: Ratios, span: Span, rule: Callable[[Ratios], tuple[str, bool]]) -> Verdict | None:
    inside = {size: ratio for size, ratio in ratios.items() if span[0] <= size <= span[1]}
    return Verdict(*rule(inside), whole=(min(inside), max(inside)) == span) if inside else None


def at_least(
    goal: float, ratios: Ratios, span: Span, name: Callable[[int], str] = size_text
) -> Verdict | None:
    def rule(inside: Ratios) -> tuple[str, bool]:
        worst = min(inside, key=inside.__getitem__)
        return f"{inside[worst]:.2f}x at {name(worst)}", inside[worst] >= goal

    return judge(ratios, span, rule)


def mean_at_least(goal: float, ratios: Ratios, span: Span) -> Verdict | None:
    def rule(inside: Ratios) -> tuple[str, bool]:
        mean = geometric_mean(inside.values())
        return f"{mean:.2f}x", mean >= goal

    return judge(ratios, span, rule)


def within(goal: float, ratios: Ratios, span: Span) -> Verdict | None:
    """The ratios are speedups, as everywhere; the figure is how many times as long Weft takes."""

    def rule(inside: Ratios) -> tuple[str, bool]:
        worst = min(inside, key=inside.__getitem__)
        return f"{1 / inside[worst]:.2f}x at {size_text(worst)}", 1 / inside[worst] <= goal

    return judge(ratios, span, rule)


def either(first: Verdict | None, second: Verdict | None) -> Verdict | None:
    """One of the two cannot miss alone."""
    if not first or not second:
        return next((verdict for verdict in (first, second) if verdict and verdict.met), None)
    return Verdict(f"{first.figure}, {second.figure}", first.met or second.met, first.whole and second.whole)


def engines_allreduce(results: Results, ranks: int) -> Iterator[Check]:
    case, ratios = "allreduce, 8 KiB to 4 MiB", results.over_peer("engines", ranks)
    yield case, "slower than FlashInfer or vLLM at no size", at_least(1, ratios, DECODE)
    yield case, "1.15x the better of them in geometric mean", mean_at_least(1.15, ratios, DECODE)


def engines_norm(results: Results, ranks: int) -> Iterator[Check]:
    shapes = [f"{rows} x {hidden}" for hidden in NORM_HIDDEN for rows in NORM_ROWS]
    for fp8, case in NORM_CASES.items():
        lines = results.fused_norms(ranks, fp8)
        ratios = {shape: lines[shape]["ratio"] for shape in shapes if shape in lines}
        everywhere = on_average = None
        if ratios:
            worst, mean = min(ratios, key=ratios.__getitem__), geometric_mean(ratios.values())
            whole = len(ratios) == len(shapes)
            everywhere = Verdict(f"{ratios[worst]:.2f}x at {worst}", ratios[worst] >= 1.1, whole)
            on_average = Verdict(f"{mean:.2f}x", mean >= 1.3, whole)
        yield case, "1.1x FlashInfer at every shape", everywhere
        yield case, "1.3x FlashInfer in geometric mean", on_average


def small_allreduce(results: Results, ranks: int) -> Iterator[Check]:
    case, weft = "allreduce, 1 to 64 KiB", results.times("graphs", ranks, "weft")
    over_nccl = at_least(2.5 if ranks == 2 else 3.5, results.over_peer("graphs", ranks), SMALL)
    yield case, "2.5x NCCL at 2 ranks, 3.5x at more", over_nccl
    over_windows = speedups(weft, results.times("windows", ranks, "peer"))
    yield case, "1.5x NCCL on windows", at_least(1.5, over_windows, SMALL)
    yield (
        case,
        "within 1.3x of the bare one-shot",
        within(1.3, speedups(weft, results.bare_sums(ranks)), SMALL),
    )

    over_launch = speedups(results.times("eager", ranks, "weft"), results.empty_launch(ranks))
    eager = either(at_least(2.5, results.over_peer("eager", ranks), SMALL), within(1.3, over_launch, SMALL))
    yield "the same, eager", "2.5x NCCL, or within 1.3x of an empty launch", eager


def large_allreduce(results: Results, ranks: int) -> Iterator[Check]:
    case, ratios = "allreduce, 256 KiB to 256 MiB", results.over_peer("graphs", ranks)
    yield case, "1.7x NCCL in geometric mean", mean_at_least(1.7, ratios, LARGE)
    yield case, "1.2x at every size", at_least(1.2, ratios, LARGE)

    case = "allreduce, 16 to 256 MiB"
    over_bare = speedups(results.times("graphs", ranks, "weft"), results.bare_sums(ranks))
    yield case, "within 1.15x of the bare two-shot", within(1.15, over_bare, LARGEST)
    yield case, "1.5x NCCL at every size", at_least(1.5, ratios, LARGEST)


def windows(results: Results, ranks: int) -> Iterator[Check]:
    case, weft = "allreduce on windows", results.times("windows", ranks, "weft")
    plain, registered = (results.times(sweep, ranks, "peer") for sweep in ("graphs", "windows"))
    better = {key: min(plain[key], registered[key]) for key in plain.keys() & registered.keys()}
    yield case, "faster than NCCL's better mode", at_least(1, speedups(weft, better), EVERY_SIZE)
    over_bare = speedups(weft, results.bare_sums(ranks))
    yield case, "from 16 MiB, within 1.1x of the bare two-shot", within(1.1, over_bare, LARGEST)


def other_collectives(results: Results, ranks: int) -> Iterator[Check]:
    for collective in COLLECTIVES[1:]:
        ratios = results.over_peer("graphs", ranks, collective)
        yield f"`{collective}`", "1.5x NCCL in geometric mean", mean_at_least(1.5, ratios, EVERY_SIZE)
        yield f"`{collective}`", "slower at no size", at_least(1, ratios, EVERY_SIZE)


def over_aligned(results: Results, sweep: str, ranks: int, collective: str) -> Ratios:
    """By the size of the aligned neighbour, which is the nearest."""
    aligned = results.times("aligned", ranks, "weft", collective)
    sizes = out_of_place(aligned)
    moved: Times = {}
    for (size, placement), time in results.times(sweep, ranks, "weft", collective).items():
        moved |= {(near, placement): time for near in sizes if abs(size - near) <= near / 100}
    return speedups(moved, aligned)


def alignment(results: Results, ranks: int) -> Iterator[Check]:
    for sweep, case in (("odd", "odd counts"), ("offset", "pointers offset by 2 bytes")):
        worst: Ratios = {}
        for collective in COLLECTIVES:
            for size, ratio in over_aligned(results, sweep, ranks, collective).items():
                worst[size] = min(ratio, worst.get(size, ratio))
        yield case, "within 1.5x of the aligned neighbour", within(1.5, worst, ODD_SIZES)


def uneven(results: Results, ranks: int) -> Iterator[Check]:
    if not runs_at("uneven", ranks):
        return
    for pattern in UNEVEN:
        ratios = results.over_peer("uneven", ranks, pattern)
        yield f"`{pattern}`", "2x NCCL to 256 KiB", at_least(2, ratios, SMALL_GROUPS)
        yield f"`{pattern}`", "slower at no size to 64 MiB", at_least(1, ratios, EVERY_GROUP)


def tokens_text(tokens: int) -> str:
    return "1 token" if tokens == 1 else f"{tokens} tokens"


def moe(results: Results, ranks: int) -> Iterator[Check]:
    """Each number of tokens counts with the worse of uniform and skewed routing."""
    if not runs_at("moe", ranks):
        return
    goals = (
        (f"2.5x {NCCL_PAIR} to 32 tokens", NCCL_PAIR, 2.5, (1, 32)),
        ("1.5x at 128 tokens", NCCL_PAIR, 1.5, (128, 128)),
        (f"faster than {WEFT_PAIR} from 16 tokens", WEFT_PAIR, 1, (16, 128)),
        (f"as fast as {FLASHINFER_ALL_TO_ALL}", FLASHINFER_ALL_TO_ALL, 1, (1, 128)),
    )
    for target, baseline, goal, span in goals:
        ratios = speedups(*results.moe_times(ranks, baseline))
        yield "dispatch and combine, either routing", target, at_least(goal, ratios, span, tokens_text)


def over_tcp(results: Results, ranks: int) -> Iterator[Check]:
    if runs_at("tcp", ranks):
        ratios = results.over_peer("tcp-small", ranks) | results.over_peer("tcp", ranks)
        yield "allreduce over tcp", "2x NCCL to 64 KiB", at_least(2, ratios, SMALL)
        yield "allreduce over tcp", "slower at no size to 256 MiB", at_least(1, ratios, EVERY_SIZE)
    if runs_at("islands", ranks):
        ratios = results.over_peer("islands", ranks)
        yield "allreduce in two islands of two", "2x NCCL to 64 KiB", at_least(2, ratios, SMALL)


def through_host_memory(results: Results, ranks: int) -> Iterator[Check]:
    case, ratios = "allreduce through host memory", results.over_peer("shm", ranks)
    yield case, "2x NCCL at 1 KiB", at_least(2, ratios, (KIB, KIB))
    yield case, "1.25x NCCL from 16 MiB", at_least(1.25, ratios, LARGEST)
    yield case, "2x NCCL from 16 MiB, with int8", at_least(2, results.over_peer("int8", ranks), LARGEST)
    for collective in COLLECTIVES:
        verdict = at_least(1, results.over_peer("shm", ranks, collective), EVERY_SIZE)
        yield f"`{collective}` through host memory", "as fast as NCCL at every size", verdict


def init(results: Results, ranks: int) -> Iterator[Check]:
    run = results.run("graphs", ranks)
    time = memory = None
    if run.get("peer") and run["peer"]["init_ms"] > 0:
        share = run["weft"]["init_ms"] / run["peer"]["init_ms"]
        time = Verdict(f"{share:.1%}", share <= 0.25)
    if run:
        used = run["weft"]["init_gpu_bytes"]
        memory = Verdict(f"{used / MIB:.1f} MiB", used <= MOST_GPU_BYTES)
    yield "init and first call", "25% of NCCL's time", time
    yield "init and first call", f"at most {size_text(MOST_GPU_BYTES)} of GPU memory a rank", memory


def host(results: Results, ranks: int) -> Iterator[Check]:
    goals = (("all_reduce", 2, 1.2, HOST_ALL_REDUCE), ("all_gather", 1.5, 1, HOST_ALL_GATHER))
    for collective, goal, least, span in goals:
        case, ratios = f"host `{collective}`", results.over_peer("host", ranks, collective)
        yield case, f"{goal}x Open MPI in geometric mean", mean_at_least(goal, ratios, span)
        yield case, f"{least}x at every size", at_least(least, ratios, span)
    bf16, fp32 = (results.times("host", ranks, "weft", datatype=name) for name in ("bfloat16", "float"))
    per_byte = mean_at_least(1, speedups(bf16, fp32), HOST_ALL_REDUCE)
    yield "host `all_reduce` in bf16", "as fast as fp32, in geometric mean", per_byte


def verdicts_by_target(results: Results) -> dict[tuple[str, str], dict[int, Verdict | None]]:
    """By case and target, and then by each rank count at which the target holds."""
    groups = (
        engines_allreduce,
        engines_norm,
        small_allreduce,
        large_allreduce,
        windows,
        other_collectives,
        alignment,
        uneven,
        moe,
        through_host_memory,
        over_tcp,
        init,
        host,
    )
    verdicts: dict[tuple[str, str], dict[int, Verdict | None]] = {}
    for group in groups:
        for ranks in results.ranks():
            for case, target, verdict in group(results, ranks):
                verdicts.setdefault((case, target), {})[ranks] = verdict
    return verdicts


def targets_section(results: Results) -> Iterator[str]:
    counts, targets = results.ranks(), verdicts_by_target(results)
    rows = [
        [*names, *(str(row.get(ranks, "no target") or "not measured") for ranks in counts)]
        for names, row in targets.items()
    ]
    verdicts = [verdict for row in targets.values() for verdict in row.values()]
    missed = sum(not verdict.met for verdict in verdicts if verdict)
    met = sum(verdict.met and verdict.whole for verdict in verdicts if verdict)
    yield "## Targets"
    yield (
        f"{met} met, {missed} missed, {len(verdicts) - met - missed} not measured in full. "
        "A figure with a size is the worst over the range."
    )
    yield table(["case", "target", *(f"{ranks} ranks" for ranks in counts)], rows)
