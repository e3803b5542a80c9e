"""The figures, as Markdown in the form of docs/performance.md."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import geometric_mean

from .files import Json
from .other_runs import run_section
from .results import (
    FLASHINFER_ALL_TO_ALL,
    MOE_SWEEPS,
    MOE_WIDTH,
    OUT_OF_PLACE,
    WEFT_PAIR,
    Results,
    out_of_place,
    provenance,
)
from .runs import COLLECTIVES, HOST_COLLECTIVES, SUITES, UNEVEN
from .targets import NORM_CASES, over_aligned, targets_section
from .text import MIB, markdown, number_text, size_text, table, times_text

Cells = dict[str, str]  # one column, by the name of the row
Column = dict[tuple[str, ...], str]  # the same, where a row's name takes several cells


def titled_table(title: str, corner: Sequence[str], columns: Sequence[tuple[str, Column]]) -> Iterator[str]:
    """Each column comes with its heading. Empty columns are left out, and so is an empty table."""
    filled = [(heading, cells) for heading, cells in columns if cells]
    names = dict.fromkeys(name for _, cells in filled for name in cells)
    if names:
        yield title
        rows = ([*name, *(cells.get(name, "") for _, cells in filled)] for name in names)
        yield table([*corner, *(heading for heading, _ in filled)], rows)


def rows_of(cells: Cells) -> Column:
    return {(name,): cell for name, cell in cells.items()}


def by_ranks(results: Results, title: str, corner: str, column: Callable[[int], Cells]) -> Iterator[str]:
    """A titled table with a column for each rank count, or nothing if it would be empty."""
    return titled_table(
        title, [corner], [(f"{ranks} ranks", rows_of(column(ranks))) for ranks in results.ranks()]
    )


def stacked(results: Results, column: Callable[[int], Cells]) -> Column:
    """One column in which the rank counts follow one another."""
    return {(str(ranks), name): cell for ranks in results.ranks() for name, cell in column(ranks).items()}


def time_cells(results: Results, sweep: str, collective: str, ranks: int) -> Cells:
    weft, peer = (out_of_place(results.times(sweep, ranks, name, collective)) for name in ("weft", "peer"))
    return {size_text(size): times_text(time, peer.get(size)) for size, time in weft.items()}


def bf16_cells(results: Results, ranks: int) -> Cells:
    bf16, fp32 = (
        out_of_place(results.times("host", ranks, "weft", datatype=t)) for t in ("bfloat16", "float")
    )
    return {size_text(size): times_text(time, fp32.get(size)) for size, time in bf16.items()}


def bare_cells(results: Results, ranks: int) -> Cells:
    return {
        size_text(size): number_text(time) for size, time in out_of_place(results.bare_sums(ranks)).items()
    }


def mean_cells(results: Results, sweep: str, collectives: Sequence[str], ranks: int) -> Cells:
    ratios = {name: results.over_peer(sweep, ranks, name).values() for name in collectives}
    return {f"`{name}`": f"{geometric_mean(r):.1f}x ({min(r):.2f}x)" for name, r in ratios.items() if r}


def alignment_cells(results: Results, ranks: int) -> Cells:
    cells = {}
    for sweep, what in (("offset", "offset by 2 bytes"), ("odd", "odd count")):
        for collective in COLLECTIVES:
            if ratios := over_aligned(results, sweep, ranks, collective).values():
                cells[f"`{collective}`, {what}"] = (
                    f"{1 / geometric_mean(ratios):.2f}x ({1 / min(ratios):.2f}x)"
                )
    return cells


def init_cells(results: Results, ranks: int) -> Cells:
    run = results.run("graphs", ranks)
    libraries = [run[name] for name in ("weft", "peer") if run.get(name)]
    rows = (("time, ms", "init_ms", 1), ("GPU memory a rank, MiB", "init_gpu_bytes", MIB))
    return {
        name: " / ".join(f"{library[key] / unit:,.0f}" for library in libraries)
        for name, key, unit in rows
        if libraries
    }


def gate_cells(results: Results, ranks: int) -> Cells:
    return {
        markdown(f"{line['what'].partition(' ')[0]}, beside {line['baseline']}"): times_text(
            line["time_us"], line["baseline_us"]
        )
        for line in results.benchmarks(ranks, "gate")
        if line["baseline"]
    }


def norm_cells(results: Results, ranks: int) -> Cells:
    shapes: dict[str, list[Json]] = {}
    for line in results.benchmarks(ranks, "all_reduce_norm"):
        shapes.setdefault(markdown(line["what"].partition(":")[2].replace("x", " x ")), []).append(line)
    cells = {}
    for shape, lines in shapes.items():
        ratios = ", ".join(f"{line['ratio']:.2f}x" for line in lines if line["ratio"] is not None)
        cells[shape] = f"{number_text(lines[0]['time_us'])} ({ratios})"
    return cells


def engine_cell(time: float, other: float, variant: str | None) -> str:
    return f"{times_text(time, other)}, {markdown(variant or 'unnamed')}"


def engine_all_reduce_cells(results: Results, ranks: int) -> Cells:
    pairs = {
        line["bytes"]: line[OUT_OF_PLACE] for line in results.lines("engines", ranks, "all_reduce", None)
    }
    return {
        size_text(size): engine_cell(weft["time_us"], peer["time_us"], peer["variant"])
        for size, pair in pairs.items()
        if (weft := pair["weft"]) and (peer := pair["peer"])
    }


def engine_norm_cells(results: Results, fp8: bool, ranks: int) -> Cells:
    return {
        markdown(shape): engine_cell(line["time_us"], line["baseline_us"], line["variant"])
        for shape, line in results.fused_norms(ranks, fp8).items()
    }


def engine_mean_cells(results: Results, ranks: int) -> Cells:
    ratios = {"allreduce": list(results.over_peer("engines", ranks).values())}
    for fp8, name in NORM_CASES.items():
        ratios[name] = [line["ratio"] for line in results.fused_norms(ranks, fp8).values()]
    return {name: f"{geometric_mean(r):.2f}x ({min(r):.2f}x)" for name, r in ratios.items() if r}


def moe_weft_cells(results: Results, ranks: int) -> Cells:
    """From the moe suite's run, if there is one."""
    weft = results.moe_times(ranks, WEFT_PAIR)[0] or results.moe_times(ranks, FLASHINFER_ALL_TO_ALL)[0]
    return {
        str(tokens): number_text(time) for (tokens, routing), time in weft.items() if routing == "uniform"
    }


def moe_baseline_cells(results: Results, baseline: str, ranks: int) -> Cells:
    weft, other = results.moe_times(ranks, baseline)
    return {
        str(tokens): f"{number_text(time)} ({time / weft[tokens, routing]:.2f}x)"
        for (tokens, routing), time in other.items()
        if routing == "uniform"
    }


def sharing(results: Results) -> str:
    counts = sorted({len(run["ranks"]) for run in results.runs("cuda")})
    if all(results.on_one_gpu(ranks) for ranks in counts):
        return "All ranks shared one GPU."
    gpus = {len(run["ranks"]): len({rank["device"] for rank in run["ranks"]}) for run in results.runs("cuda")}
    return f"{', '.join(f'{ranks} ranks ran on {gpus[ranks]} GPU(s)' for ranks in counts)}."


def gpu_section(results: Results) -> Iterator[str]:
    if not results.runs("cuda"):
        return
    show = partial(by_ranks, results)
    yield "## GPU"
    yield f"**{sharing(results)}** {markdown(provenance(results.runs('cuda')))}"
    yield "In bf16 and in CUDA graphs, unless stated."
    for sweep, title in (("graphs", ""), ("eager", ", eager"), ("windows", " on windows")):
        yield from show(f"Allreduce{title}:", "size", partial(time_cells, results, sweep, "all_reduce"))
    yield from show("The bare allreduce kernels, in fp32:", "size", partial(bare_cells, results))
    yield from (
        f"An empty kernel, launched eagerly, takes {number_text(line['time_us'])} µs."
        for line in results.floors
        if line["kernel"] == "empty"
    )
    title = "Every collective, as the geometric mean of the ratio, and its worst:"
    yield from show(title, "collective", partial(mean_cells, results, "graphs", COLLECTIVES))
    title = "Weft's time over its aligned neighbour's, as the geometric mean and the worst:"
    yield from show(title, "case", partial(alignment_cells, results))
    yield from show("Init and the first call:", "cost", partial(init_cells, results))
    yield from show("A token of 80 gates:", "gates", partial(gate_cells, results))
    title = "The fused norm, then how much longer Weft's and NCCL's allreduce take with a separate kernel:"
    yield from show(title, "rows x hidden", partial(norm_cells, results))


def engines_section(results: Results) -> Iterator[str]:
    if not results.ranks("engines"):
        return
    show = partial(by_ranks, results)
    yield "### Beside the engines' kernels"
    yield "Each time is beside the fastest of FlashInfer's and vLLM's kernels at that shape, which is named."
    yield from show("Allreduce:", "size", partial(engine_all_reduce_cells, results))
    for fp8, name in NORM_CASES.items():
        yield from show(f"The {name}:", "rows x hidden", partial(engine_norm_cells, results, fp8))
    title = "The geometric mean of the ratio, and its worst:"
    yield from show(title, "call", partial(engine_mean_cells, results))


def uneven_section(results: Results) -> Iterator[str]:
    if not results.ranks("uneven"):
        return
    yield "### Uneven sizes"
    title = "A group of one broadcast or one reduce for each rank, with equal blocks and with skewed ones:"
    columns = [
        (name.rpartition("_")[2], stacked(results, partial(time_cells, results, "uneven", name)))
        for name in UNEVEN
    ]
    yield from titled_table(title, ["ranks", "size"], columns)


def moe_section(results: Results) -> Iterator[str]:
    if not results.ranks(*MOE_SWEEPS.values()):
        return
    yield "### Dispatch and combine"
    title = f"One of each, for tokens of width {MOE_WIDTH} with uniform routing, and then what they replace. "
    title += "Each ratio is to Weft's time in the same run, and FlashInfer has a run of its own:"
    columns = [("Weft", stacked(results, partial(moe_weft_cells, results)))]
    columns += [(name, stacked(results, partial(moe_baseline_cells, results, name))) for name in MOE_SWEEPS]
    yield from titled_table(title, ["ranks", "tokens a rank"], columns)


def pcie_section(results: Results) -> Iterator[str]:
    if not results.ranks("shm", "int8"):
        return
    show = partial(by_ranks, results)
    yield "### Through host memory"
    yield "Both libraries were told not to use peer access. Ranks that share a GPU share its one PCIe link."
    for sweep, title in (("shm", ""), ("int8", " with int8 on the wire, beside NCCL's exact one")):
        yield from show(f"Allreduce{title}:", "size", partial(time_cells, results, sweep, "all_reduce"))
    title = "Every collective, as the geometric mean of the ratio, and its worst:"
    yield from show(title, "collective", partial(mean_cells, results, "shm", COLLECTIVES))


def tcp_section(results: Results) -> Iterator[str]:
    if not results.ranks(*SUITES["tcp"]):
        return

    def column(ranks: int, *sweeps: str) -> Column:
        cells = (time_cells(results, sweep, "all_reduce", ranks) for sweep in sweeps)
        return {(size,): cell for part in cells for size, cell in part.items()}

    yield "### Over tcp"
    title = "Allreduce where each rank poses as a host, and NCCL has four sockets from 1 MiB. "
    title += "In two islands each pair of ranks is a host, and NCCL has its default sockets:"
    columns = [(f"{ranks} ranks", column(ranks, "tcp-small", "tcp")) for ranks in results.ranks()]
    yield from titled_table(title, ["size"], [*columns, ("two islands of two", column(4, "islands"))])


def host_section(results: Results) -> Iterator[str]:
    if not results.runs("host"):
        return
    show = partial(by_ranks, results)
    yield "## CPU"
    yield f"Measured on {markdown(provenance(results.runs('host')))} In fp32 unless stated."
    for collective in HOST_COLLECTIVES:
        yield from show(f"`{collective}`:", "size", partial(time_cells, results, "host", collective))
    title = "The geometric mean of the ratio, and its worst:"
    yield from show(title, "collective", partial(mean_cells, results, "host", HOST_COLLECTIVES))
    yield from show("Weft's allreduce, as bf16 / fp32:", "size", partial(bf16_cells, results))


def problems_section(results: Results) -> Iterator[str]:
    names: dict[str, list[str]] = {}
    for name, problem in results.problems.items():
        names.setdefault(markdown(problem), []).append(markdown(name))
    if names:
        yield "## Runs that failed, were skipped or could not be read"
        yield table(["runs", "why"], ([", ".join(runs), problem] for problem, runs in names.items()))


def report(results: Results) -> str:
    legend = "Times are microseconds a call, out of place unless stated. "
    legend += "Beside another library they read Weft / other, and a ratio above 1 means that Weft is faster."
    on_gpus = (gpu_section, engines_section, uneven_section, moe_section, pcie_section, tcp_section)
    sections = (*on_gpus, host_section, targets_section) if results.sweeps else ()
    blocks = [block for section in sections for block in section(results)]
    for name, run in results.other_runs.items():
        blocks += run_section(name, run)
    blocks += problems_section(results)
    return "\n\n".join(["# Comparison", legend, *blocks]) + "\n"
