"""Everything that the model is told. Times are microseconds, and rates bytes a microsecond."""

from dataclasses import dataclass

from report.text import KIB, MIB

GB_S = 1e3

# The GPUs whose plans the page shows, with the GB/s that NVLink carries out of each.
GPUS = {"A100": 300, "H100": 450, "B200": 900, "PCIe": 0}


@dataclass(frozen=True)
class Link:
    name: str
    bandwidth: float  # of data, out of one GPU
    latency: float  # one way, beyond what a store within a GPU takes


NVLINK = Link("NVLink 4", 370 * GB_S, 0.5)
NETWORK = Link("400 Gb/s RDMA", 47 * GB_S, 5.0)
PCIE_LATENCY = 1.0
POST_TIME = 0.25  # for a progress thread to post one put or signal
GPUS_A_HOST = 8

# Weft's own costs, measured with all ranks on one GPU. docs/model.md says which figure each comes from.
CALL_TIME_AT_2, CALL_TIME_A_PEER = 1.76, (4.69 - 1.76) / 6
SIGNAL_TIME = 1.78 / 2
LANE_RATE = 256 * MIB / 554 / 32

# How many times the bandwidth-delay product a round carries.
MARGIN = 2

# The default of WEFT_STAGING, and the constants of shape.h and queue.h.
STAGING = 48 * MIB
TILE_BYTES, QUEUE_SLOTS = 4 * KIB, 1024
ANY_RANKS, ANY_SIZE = 256, 1 << 62
