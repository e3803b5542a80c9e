"""What is plotted: time and bandwidth by size, for each collective, with a column for each rank count."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .files import Json
from .results import OUT_OF_PLACE, Results, Times, lines_by_test, out_of_place, provenance
from .runs import COLLECTIVES, HOST_COLLECTIVES
from .tables import sharing

BLUE, ORANGE, GREEN, GREY = "#2f81f7", "#d9730d", "#2da44e", "#7b828c"
LIBRARY_COLOURS = {"weft": BLUE, "peer": ORANGE}
MOST_PLOTS_A_RUN = 12  # `-d all -o all` makes hundreds of tables


@dataclass(frozen=True)
class Style:
    name: str
    colour: str
    dashes: str = "solid"


@dataclass(frozen=True)
class Line:
    style: Style
    times: dict[int, float]  # by size
    bandwidths: dict[int, float]


@dataclass(frozen=True)
class Plot:
    file_name: str
    title: str
    caption: str
    columns: dict[str, list[Line]]  # by heading


Curves = dict[Style, Times]


def bus_factor(collective: str, ranks: int) -> float:
    """What crosses a rank's links, as a share of the size: weft-perf's busbw over its algbw."""
    if collective in ("broadcast", "sendrecv"):
        return 1
    return (2 if collective == "all_reduce" else 1) * (ranks - 1) / ranks


def libraries(results: Results, sweep: str, collective: str, ranks: int) -> Curves:
    run = results.run(sweep, ranks)
    suffix, dashes = (", windows", "dashed") if sweep == "windows" else ("", "solid")
    return {
        Style(run[key]["name"] + suffix, colour, dashes): results.times(sweep, ranks, key, collective)
        for key, colour in LIBRARY_COLOURS.items()
        if run.get(key)
    }


def gpu_curves(results: Results, collective: str, ranks: int) -> Curves:
    curves = libraries(results, "graphs", collective, ranks)
    curves |= libraries(results, "windows", collective, ranks)
    if collective == "all_reduce":
        curves.setdefault(Style("Weft", BLUE), results.times("engines", ranks, "weft"))
        curves[Style("best of FlashInfer and vLLM", GREEN)] = results.times("engines", ranks, "peer")
        curves[Style("bare kernels, fp32", GREY, "dotted")] = results.bare_sums(ranks)
    return curves


def eager_curves(results: Results, collective: str, ranks: int) -> Curves:
    limit = {Style("an empty launch", GREY, "dotted"): results.empty_launch(ranks)}
    return libraries(results, "eager", collective, ranks) | limit


def host_curves(results: Results, collective: str, ranks: int) -> Curves:
    bf16 = {Style("Weft, bf16", BLUE, "dashed"): results.times("host", ranks, "weft", collective, "bfloat16")}
    return libraries(results, "host", collective, ranks) | bf16


def suite_columns(
    results: Results, collective: str, curves: Callable[[int], Curves]
) -> dict[str, list[Line]]:
    columns: dict[str, list[Line]] = {}
    for ranks in results.ranks():
        for style, measured in curves(ranks).items():
            if times := out_of_place(measured):
                factor = bus_factor(collective, ranks)
                bandwidths = {size: factor * size / time / 1e3 for size, time in times.items()}
                columns.setdefault(f"{ranks} ranks", []).append(Line(style, times, bandwidths))
    return columns


def suite_plots(results: Results) -> Iterator[Plot]:
    on_gpu = f"{sharing(results)} {provenance(results.runs('cuda'))}"
    kinds = (
        ("gpu", "in CUDA graphs, bf16", on_gpu, COLLECTIVES, gpu_curves),
        ("eager", "launched eagerly, bf16", on_gpu, ("all_reduce",), eager_curves),
        ("host", "on the CPU, fp32", provenance(results.runs("host")), HOST_COLLECTIVES, host_curves),
    )
    for prefix, how, caption, collectives, curves in kinds:
        for name in collectives:
            if columns := suite_columns(results, name, partial(curves, results, name)):
                yield Plot(f"{prefix}-{name}.svg", f"{name} {how}", caption, columns)


def run_lines(run: Json, lines: list[Json]) -> Iterator[Line]:
    for key, colour in LIBRARY_COLOURS.items():
        measured = {line["bytes"]: line[OUT_OF_PLACE][key] for line in lines}
        points = {size: point for size, point in measured.items() if size and point and point["time_us"]}
        if run[key] and len(points) > 1:
            times, bandwidths = (
                {size: p[field] for size, p in points.items()} for field in ("time_us", "busbw")
            )
            yield Line(Style(run[key]["name"], colour), times, bandwidths)


def run_plots(number: int, name: str, run: Json) -> Iterator[Plot]:
    """Of a run outside the suites. The number keeps apart files whose names differ only in punctuation."""
    for test, results in list(lines_by_test(run).items())[:MOST_PLOTS_A_RUN]:
        if lines := list(run_lines(run, results)):
            stem = re.sub(r"\W+", "-", f"run{number} {name[-60:]} {test[:60]}", flags=re.ASCII)
            columns = {f"{len(run['ranks'])} ranks": lines}
            yield Plot(f"{stem}.svg", f"{name}: {test}", provenance([run]), columns)


def plots(results: Results) -> Iterator[Plot]:
    yield from suite_plots(results)
    for number, (name, run) in enumerate(results.other_runs.items(), 1):
        yield from run_plots(number, name, run)
