"""The time of one call across hosts under one row, as the library's planner cuts it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from . import parameters as p
from .planner import EXCHANGE, TWO_SHOT, Plan, Rule, System, plans_under


@dataclass(frozen=True)
class Traffic:
    """What the busiest rank sends: `flows` copies of one block over each kind of link."""

    block: float
    island_flows: int
    network_flows: int
    ways: int  # hops on each kind of link

    @property
    def descriptors(self) -> int:
        """Of one lane in one round: a put for each flow, and a signal to each peer."""
        return self.network_flows + self.network_flows // self.ways


def traffic(system: System, rule: Rule, size: int) -> Traffic:
    peers, others = system.island - 1, system.hosts - 1
    if rule.algorithm != TWO_SHOT:
        return Traffic(size, peers, others * (system.island if rule.algorithm == EXCHANGE else 1), ways=1)
    # A rank carries a block for each of its rail peers, of which every island has one.
    if rule.kind == "HALVES":
        return Traffic(size, peers * system.hosts, others, ways=1)
    return Traffic(size / system.ranks, 2 * peers * system.hosts, 2 * others, ways=2)


def call_time(island: int) -> float:
    return p.CALL_TIME_AT_2 + max(island - 2, 0) * p.CALL_TIME_A_PEER


def network_signal_time(sent: Traffic, lanes: int) -> float:
    """The fence is to host memory. The progress thread then posts every lane's descriptors."""
    return p.SIGNAL_TIME + 2 * p.PCIE_LATENCY + p.NETWORK.latency + lanes * sent.descriptors * p.POST_TIME


def link_time(sent: Traffic) -> float:
    """The two kinds of link work at once."""
    return sent.block * max(sent.island_flows / p.NVLINK.bandwidth, sent.network_flows / p.NETWORK.bandwidth)


def lane_time(sent: Traffic, lanes: int) -> float:
    return sent.block * (sent.island_flows + sent.network_flows) / (lanes * p.LANE_RATE)


def hop_signals(system: System, rule: Rule, sent: Traffic, lanes: int) -> list[float]:
    """The signal time of each hop in one direction. An exchange has one hop, as slow as its slowest link."""
    within, across = p.SIGNAL_TIME + 3 * p.NVLINK.latency, network_signal_time(sent, lanes)
    return [across] if rule.algorithm == EXCHANGE or system.island == 1 else [within, across]


def time_of(system: System, rule: Rule, size: int, plan: Plan) -> float:
    sent = traffic(system, rule, size)
    signals = hop_signals(system, rule, sent, plan.lanes)
    # Reading a pull buffer costs a lane the link's round trip in every round.
    reading = 2 * p.NVLINK.latency if rule.algorithm != EXCHANGE and system.island > 2 else 0
    lanes = lane_time(sent, plan.lanes) + plan.chunks * reading
    moving = max(link_time(sent), lanes, (plan.chunks - 1) * max(signals))
    return call_time(system.island) + plan.lag * sent.ways * sum(signals) + moving


def times_under(system: System, rules: Sequence[Rule], sizes: Sequence[int]) -> list[list[float]]:
    """For each row, its time at each size."""
    plans = iter(plans_under(system, product(rules, sizes)))
    return [[time_of(system, rule, size, next(plans)) for size in sizes] for rule in rules]


def time_under(system: System, rule: Rule, size: int) -> float:
    return times_under(system, [rule], [size])[0][0]


def select(rules: Sequence[Rule], kind: str, ranks: int, size: int) -> Rule:
    return next(rule for rule in rules if rule.serves(kind, ranks, size))
