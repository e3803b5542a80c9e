"""Selection rows for hosts joined by RDMA, from the model.

More lanes move a round's bytes sooner, but each has descriptors of its own, which one thread posts. No
formula gives the best count at every size, so each row takes the best of a few shapes.
"""

from dataclasses import replace
from functools import cache
from itertools import takewhile
from math import ceil, log

from report.text import KIB, MIB

from . import parameters as p
from .parameters import ANY_RANKS, ANY_SIZE
from .planner import EXCHANGE, ONE_SHOT, TWO_SHOT, Rule, System
from .timing import link_time, network_signal_time, times_under, traffic

RANK_COUNTS = (2, 8, 16, 32, 64, 128, ANY_RANKS)
LANE_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)
LANE_BYTES = [512 << shift for shift in range(10)]
LAG = 2

# A row's shape is judged at the powers of two from 1 KiB to one of these.
SMALL, LARGE = 128 * KIB, 256 * MIB

# Four sizes to a doubling, from 1 KiB to 7 MiB: the model is no finer than that.
SIZES = [quarters << shift for shift in range(8, 21) for quarters in (4, 5, 6, 7)]


def cluster(ranks: int, staging: int = p.STAGING) -> System:
    """The machine that a row for this many ranks is modelled on: full hosts, or else two equal ones."""
    island = min(ranks // 2, p.GPUS_A_HOST)
    return System(island, ranks // island, staging)


def shaped(system: System, row: Rule, lanes: int, lane_bytes: int) -> Rule:
    """The row with these lanes, and slots that keep the links busy while a signal is under way."""
    sent = replace(traffic(system, row, 1), block=1)
    slot = p.MARGIN * network_signal_time(sent, lanes) / link_time(sent) / lanes
    slot_bytes = ceil(slot / p.TILE_BYTES) * p.TILE_BYTES
    return replace(row, most_lanes=lanes, lane_bytes=lane_bytes, slot_bytes=slot_bytes)


@cache
def best_row(system: System, kind: str, algorithm: str, largest: int = LARGE) -> Rule:
    """The least geometric mean time, among the shapes whose descriptors the queue holds."""
    row = Rule(kind, system.ranks, ANY_SIZE, algorithm, LAG, 0, 0)
    most_lanes = max(p.QUEUE_SLOTS // (LAG * traffic(system, row, 1).descriptors), 1)
    shapes = [shaped(system, row, k, each) for k in LANE_COUNTS if k <= most_lanes for each in LANE_BYTES]
    sizes = [1 << bits for bits in range(10, largest.bit_length())]
    # Rounded, so that a tie goes to the fewest lanes on every machine.
    scores = [round(sum(map(log, times)), 6) for times in times_under(system, shapes, sizes)]
    return shapes[scores.index(min(scores))]


def layouts(system: System) -> list[System]:
    """Ranks that are too few to fill two hosts could also be on a host each, so both are modelled."""
    return [system] if system.island == p.GPUS_A_HOST else [system, System(1, system.ranks)]


def first_wins(system: System, row: Rule, rival: Rule) -> int:
    """The largest size up to which the row always beats its rival, or 0."""
    ours, theirs = times_under(system, [row, rival], SIZES)
    wins = takewhile(lambda i: ours[i] <= theirs[i], range(len(SIZES)))
    return max((SIZES[i] for i in wins), default=0)


def one_hop_row(system: System, kind: str, algorithm: str, rival: Rule) -> Rule:
    if system.ranks == 2:  # one hop then sends no more than two
        return best_row(system, kind, algorithm)
    row = best_row(system, kind, algorithm, SMALL)
    return replace(row, most_bytes=min(first_wins(layout, row, rival) for layout in layouts(system)))


def rows_of(system: System) -> list[Rule]:
    """These rows match every call, so that none falls through to the rows for more ranks."""
    two_shot = best_row(system, "BROADCAST | REDUCES", TWO_SHOT)
    return [
        one_hop_row(system, "ALL_REDUCE", ONE_SHOT, two_shot),
        one_hop_row(system, "BROADCAST", EXCHANGE, two_shot),
        two_shot,
        best_row(system, "HALVES", TWO_SHOT),
        best_row(system, "DIRECT", EXCHANGE),
    ]


@cache
def rdma_rows() -> list[Rule]:
    return [row for ranks in RANK_COUNTS for row in rows_of(cluster(ranks)) if row.most_bytes]
