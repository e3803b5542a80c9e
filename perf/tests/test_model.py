"""Holds the page and the built-in rows to the model, and the model to its formulas.

usage: test_model.py, with perf/ in PYTHONPATH and the program of model/planner.c in PLANNER.
"""

from dataclasses import replace
from itertools import product

from model import parameters as p
from model.network import RANK_COUNTS, cluster, rdma_rows
from model.pages import TABLES, header, with_tables
from model.planner import COLLECTIVES, built_in_plans, plans_under
from model.timing import select, traffic
from report.runs import ROOT
from report.text import MIB

STALE = "is not what the model gives: run scripts/model --write"


def read(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")


def test_outputs_are_current() -> None:
    page = read("docs/model.md")
    assert all(f"<!-- model: {name} -->" in page for name in TABLES)
    assert with_tables(page) == page, f"model.md {STALE}"
    assert read("src/collectives/modelled_rules.h") == header(), f"modelled_rules.h {STALE}"


def test_rdma_descriptors_fit_the_queue() -> None:
    assert f"WEFT_DEV_QUEUE_SLOTS = {p.QUEUE_SLOTS}," in read("include/weft/detail/handles.h")
    for row in rdma_rows():
        each_round = row.most_lanes * traffic(cluster(row.most_ranks), row, 1).descriptors
        assert row.lag * each_round <= p.QUEUE_SLOTS, row


def test_rdma_calls_keep_to_the_rows_for_their_ranks() -> None:
    rows = rdma_rows()
    for ranks, kind in product(RANK_COUNTS, ("ALL_REDUCE", "REDUCES", "HALVES", "BROADCAST", "DIRECT")):
        assert {select(rows, kind, ranks, 1 << bits).most_ranks for bits in range(40)} == {ranks}


def test_large_allreduce() -> None:
    size = 1024 * MIB
    sent = traffic(cluster(32), select(rdma_rows(), "ALL_REDUCE", 32, size), size)
    assert sent.descriptors == 3 * 3  # two puts and a signal to each other host
    assert (sent.block * sent.island_flows, 8 * sent.block * sent.network_flows) == (1.75 * size, 1.5 * size)


def test_the_library_takes_the_rows_that_were_modelled() -> None:
    sizes = [1 << bits for bits in range(10, 29)]
    for system, kind in product(map(cluster, (2, 16, 256)), COLLECTIVES.keys() - {"REDUCES"}):
        calls = [(replace(select(rdma_rows(), kind, system.ranks, size), kinds=kind), size) for size in sizes]
        assert plans_under(system, calls) == built_in_plans(system, kind, sizes), (system, kind)


if __name__ == "__main__":
    for name, test in list(globals().items()):
        if name.startswith("test_"):
            test()
