"""The library's own planner, through the program of planner.c that PLANNER names."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from . import parameters as p

ONE_SHOT, TWO_SHOT, EXCHANGE = "one-shot", "two-shot", "exchange"
PACKETS = 0

# The sets of collectives that rules.c names, and one that stands for each.
COLLECTIVES = {
    "ALL_REDUCE": "all_reduce",
    "REDUCES": "all_reduce",
    "HALVES": "all_gather",
    "BROADCAST": "broadcast",
    "DIRECT": "alltoall",
}


@dataclass(frozen=True)
class Rule:
    """struct weft_rule, with the kinds as rules.c names them. The first of them is the one that is timed."""

    kinds: str
    most_ranks: int
    most_bytes: int
    algorithm: str
    lag: int
    most_lanes: int
    lane_bytes: int
    slot_bytes: int = 0

    @property
    def kind(self) -> str:
        return self.kinds.split()[0]

    def serves(self, kind: str, ranks: int, size: int) -> bool:
        names = self.kinds.replace("REDUCES", "REDUCES ALL_REDUCE").split()
        return kind in names and ranks <= self.most_ranks and size <= self.most_bytes


@dataclass(frozen=True)
class System:
    """Equal islands, one to a host."""

    island: int
    hosts: int = 1
    staging: int = p.STAGING
    nvlink_rate: int = p.GPUS["H100"]  # GB/s; 0 for PCIe

    @property
    def ranks(self) -> int:
        return self.island * self.hosts


@dataclass(frozen=True)
class Plan:
    algorithm: str
    lag: int
    lanes: int
    slot_bytes: int
    chunks: int
    rounds: int


def ask(system: System, lines: Iterable[str]) -> list[Plan]:
    fabric = "gpu-rdma" if system.hosts > 1 else "nvlink" if system.nvlink_rate else "pcie"
    machine = map(str, (fabric, system.nvlink_rate, system.island, system.hosts, system.staging))
    answers = subprocess.check_output([os.environ["PLANNER"], *machine], input="\n".join(lines), text=True)
    return [Plan(name, *map(int, numbers)) for name, *numbers in map(str.split, answers.splitlines())]


def built_in_plans(system: System, kind: str, sizes: Iterable[int]) -> list[Plan]:
    return ask(system, (f"{COLLECTIVES[kind]} {size}" for size in sizes))


def plans_under(system: System, calls: Iterable[tuple[Rule, int]]) -> list[Plan]:
    """Each call is a size, and a row that it takes whatever the row's limits."""

    def line(rule: Rule, size: int) -> str:
        name = COLLECTIVES[rule.kind]
        shape = f"{rule.algorithm} {rule.lag} {rule.most_lanes} {rule.lane_bytes} {rule.slot_bytes}"
        return f"{name} {size} any {name} any any {shape}"

    return ask(system, (line(*call) for call in calls))
