"""Draws figures with matplotlib. They have no background, and their colours read on both white and black."""

import textwrap
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from .plots import GREY, Line, Plot
from .text import printable, size_text

TITLE_LETTERS_AN_INCH = 11
COLOURED = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color", "grid.color")
STYLE = dict.fromkeys(COLOURED, GREY) | {
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.alpha": 0.25,
    "font.size": 9,
    "path.simplify": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "weft",  # so that the same data gives the same file
}


def literal(text: str) -> str:
    """matplotlib reads what lies between dollar signs as a formula."""
    return printable(text).replace("$", r"\$")


def draw_line(times: Axes, bandwidths: Axes, line: Line, column: int) -> None:
    name, sizes = line.style.name, sorted(line.times)
    style = {"color": line.style.colour, "linestyle": line.style.dashes, "marker": "."}
    times.plot(
        sizes, [line.times[s] for s in sizes], label=literal(name), gid=f"{column}:{printable(name)}", **style
    )
    bandwidths.plot(sizes, [line.bandwidths[s] for s in sizes], **style)


def make_figure(plot: Plot) -> Figure:
    figure = Figure(figsize=(max(3.3 * len(plot.columns), 8), 6), constrained_layout=True)
    times, bandwidths = figure.subplots(2, len(plot.columns), sharex=True, sharey="row", squeeze=False)
    for column, (title, lines) in enumerate(plot.columns.items()):
        times[column].set_title(title)
        for line in lines:
            draw_line(times[column], bandwidths[column], line, column)

    times[0].set_xscale("log", base=2)
    times[0].xaxis.set_major_locator(LogLocator(base=2, numticks=6))
    times[0].xaxis.set_minor_locator(NullLocator())
    times[0].xaxis.set_major_formatter(FuncFormatter(lambda size, _: size_text(size)))
    times[0].set(yscale="log", ylabel="time a call, µs")
    bandwidths[0].set(ylabel="bus bandwidth, GB/s", ylim=(0, None))

    lines_by_label = {line.get_label(): line for axes in times for line in axes.get_lines()}
    times[0].legend(lines_by_label.values(), lines_by_label.keys(), frameon=False, loc="upper left")
    # The layout leaves no room for the lines that matplotlib's own wrapping adds.
    width = int(figure.get_figwidth() * TITLE_LETTERS_AN_INCH)
    figure.suptitle("\n".join(textwrap.fill(literal(text), width) for text in (plot.title, plot.caption)))
    return figure


def draw(plot: Plot, folder: Path) -> None:
    with rc_context(STYLE):
        make_figure(plot).savefig(folder / plot.file_name, transparent=True, metadata={"Date": None})
