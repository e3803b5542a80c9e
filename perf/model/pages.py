"""The model's output: the tables of docs/model.md, and src/collectives/modelled_rules.h."""

import re
from collections.abc import Callable
from dataclasses import replace

from report.text import KIB, MIB, number_text, size_text, table

from . import parameters as p
from .network import LARGE, RANK_COUNTS, best_row, cluster, rdma_rows
from .planner import PACKETS, TWO_SHOT, Plan, Rule, System, built_in_plans
from .timing import call_time, link_time, select, time_under, traffic

RANKS = (2, 4, 8)
HOSTS = (2, 4, 8, 16, 32)
PROJECTED_SIZES = (KIB, 16 * KIB, 256 * KIB, MIB, 16 * MIB, 256 * MIB)
STAGINGS = (p.STAGING, 192 * MIB, 1024 * MIB)
KINDS = {
    "REDUCES": "allreduce, reduce",
    "HALVES": "allgather, reduce-scatter",
    "BROADCAST": "broadcast",
    "DIRECT": "alltoall, gather, scatter",
}
RANK_COLUMNS = [f"{ranks} ranks" for ranks in RANKS]
HEADER = """\
/* Rows for GPUs joined by RDMA. They come from the model in docs/model.md, and are not measured.
 * `scripts/model --write` makes this file. rules.c defines the names that it uses. */
#ifndef WEFT_COLLECTIVES_MODELLED_RULES_H
#define WEFT_COLLECTIVES_MODELLED_RULES_H

/* clang-format off */
/* kinds                       ranks      size       algorithm      lag      lanes lane      slot */
static const struct weft_rule gpu_rdma[] = {{
{rows}}};
/* clang-format on */

#endif
"""


def hosts_of(gpu: str) -> list[System]:
    return [System(ranks, nvlink_rate=p.GPUS[gpu]) for ranks in RANKS]


def last_size(system: System, kind: str, holds: Callable[[Plan], bool]) -> str:
    sizes = range(4 * KIB, 5 * MIB, 4 * KIB)
    plans = zip(sizes, built_in_plans(system, kind, sizes), strict=True)
    return f"{max(size for size, plan in plans if holds(plan)) // KIB:,}"


def thresholds_row(gpu: str) -> list[str]:
    columns: list[tuple[str, Callable[[Plan], bool]]] = [
        ("ALL_REDUCE", lambda plan: plan.algorithm != TWO_SHOT),
        *((kind, lambda plan: plan.lag == PACKETS) for kind in KINDS),
    ]
    return [gpu, *(" / ".join(last_size(system, *column) for system in hosts_of(gpu)) for column in columns)]


def thresholds_table() -> str:
    heading = ["GPUs", "one-shot allreduce", *(f"packets: {name}" for name in KINDS.values())]
    return table(heading, [thresholds_row(gpu) for gpu in p.GPUS])


def slots_table() -> str:
    rows = []
    for gpu, rate in p.GPUS.items():
        plans = [built_in_plans(system, "ALL_REDUCE", (16 * MIB, LARGE)) for system in hosts_of(gpu)]
        cells = [f"{size_text(large.slot_bytes)}, {medium.rounds}, {large.rounds}" for medium, large in plans]
        rows.append([gpu, str(rate or ""), str(plans[0][1].lanes), *cells])
    return table(["GPUs", "NVLink, GB/s", "lanes", *RANK_COLUMNS], rows)


def links_table() -> str:
    rows = [
        [link.name, f"{link.bandwidth / p.GB_S:.0f}", f"{link.latency:.1f}"] for link in (p.NVLINK, p.NETWORK)
    ]
    return table(["link", "B, GB/s", "L, µs"], rows)


def costs_table() -> str:
    calls = ", ".join(number_text(call_time(ranks)) for ranks in RANKS)
    rows = [
        [
            "c, a call at 2, 4 and 8 ranks",
            f"{calls} µs",
            "a line through the 1 KiB allreduce at 2 and 8 ranks",
        ],
        ["s, a fence and a signal", f"{p.SIGNAL_TIME:.2f} µs", "half of a signal's round trip"],
        ["r, a lane's rate", f"{p.LANE_RATE / p.GB_S:.1f} GB/s", "256 MiB, at 2 ranks"],
    ]
    return table(["cost", "value", "from"], rows)


def shape_cell(rule: Rule) -> str:
    return f"{rule.most_lanes}, {size_text(rule.lane_bytes)}, {size_text(rule.slot_bytes)}"


def limit_cell(rule: Rule) -> str:
    if rule.algorithm == TWO_SHOT:
        return "never"
    return "always" if rule.most_bytes == p.ANY_SIZE else size_text(rule.most_bytes)


def rdma_table() -> str:
    rules, kinds = rdma_rows(), ("REDUCES", "HALVES", "DIRECT")
    rows = [
        [
            str(s.ranks),
            f"{s.hosts} of {s.island}",
            *(limit_cell(select(rules, kind, s.ranks, 0)) for kind in ("ALL_REDUCE", "BROADCAST")),
            *(shape_cell(select(rules, kind, s.ranks, p.ANY_SIZE)) for kind in kinds),
        ]
        for s in map(cluster, RANK_COUNTS)
    ]
    shapes = ["allreduce, reduce, broadcast", *(KINDS[kind] for kind in kinds[1:])]
    return table(["ranks, up to", "hosts", "one-shot allreduce", "exchange broadcast", *shapes], rows)


def allreduce_row(system: System, size: int) -> Rule:
    return select(rdma_rows(), "ALL_REDUCE", system.ranks, size)


def links_alone(system: System, size: int) -> float:
    return link_time(traffic(system, allreduce_row(system, p.ANY_SIZE), size))


def projection_cell(system: System, size: int) -> str:
    time = number_text(time_under(system, allreduce_row(system, size), size))
    return time if size < MIB else f"{time} ({number_text(links_alone(system, size))})"


def projection_table() -> str:
    systems = [System(p.GPUS_A_HOST, hosts) for hosts in HOSTS]
    rows = [
        [str(s.hosts), str(s.ranks), *(projection_cell(s, size) for size in PROJECTED_SIZES)] for s in systems
    ]
    return table(["hosts", "GPUs", *map(size_text, PROJECTED_SIZES)], rows)


def staging_cell(system: System) -> str:
    built_in = allreduce_row(system, LARGE)
    rules = (built_in, best_row(system, built_in.kinds, TWO_SHOT))
    ratios = [f"{time_under(system, rule, LARGE) / links_alone(system, LARGE):.1f}" for rule in rules]
    return ratios[0] if system.staging == p.STAGING else f"{ratios[0]} ({ratios[1]})"


def staging_table() -> str:
    systems = [System(p.GPUS_A_HOST, hosts) for hosts in HOSTS]
    rows = [[str(s.hosts), *(staging_cell(replace(s, staging=size)) for size in STAGINGS)] for s in systems]
    return table(["hosts", *map(size_text, STAGINGS)], rows)


TABLES = {
    "links": links_table,
    "costs": costs_table,
    "thresholds": thresholds_table,
    "slots": slots_table,
    "rdma": rdma_table,
    "projection": projection_table,
    "staging": staging_table,
}


def with_tables(page: str) -> str:
    """Puts each table after its mark, <!-- model: NAME -->, in place of the one that is there."""
    return re.sub(r"(<!-- model: (\w+) -->\n)(\|.*\n)*", lambda m: f"{m[1]}{TABLES[m[2]]()}\n", page)


def c_size(size: int) -> str:
    if size == p.ANY_SIZE:
        return "ANY_SIZE"
    for unit, name in ((MIB, "MIB"), (KIB, "KIB")):
        if size and size % unit == 0:
            return f"{size // unit} * {name}"
    return str(size)


def c_row(rule: Rule) -> str:
    fields = (
        (rule.kinds, 28),
        ("ANY_RANKS" if rule.most_ranks == p.ANY_RANKS else rule.most_ranks, 11),
        (c_size(rule.most_bytes), 11),
        ("WEFT_" + rule.algorithm.upper().replace("-", "_"), 15),
        (rule.lag, 9),
        (rule.most_lanes, 6),
        (c_size(rule.lane_bytes), 10),
    )
    return (
        "  {" + "".join(f"{value},".ljust(width) for value, width in fields) + c_size(rule.slot_bytes) + "},"
    )


def header() -> str:
    return HEADER.format(rows="".join(f"{c_row(rule)}\n" for rule in rdma_rows()))
