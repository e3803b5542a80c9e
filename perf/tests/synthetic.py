"""Stands in for weft-perf and weft-floors where there is no GPU. EVERY NUMBER HERE IS MADE UP.

usage: synthetic.py RANKS weft-perf|weft-floors ARGUMENT...

Times are fixed multiples of one curve, so that a test knows each ratio.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

DEVICE = "SYNTHETIC GPU"
PEER_FACTOR, IN_PLACE_FACTOR, WINDOWS_FACTOR, OFFSET_FACTOR, BARE_FACTOR = 3, 1.1, 0.5, 2, 0.8
LAUNCH_TIME = 4
ENGINE_FACTOR, ENGINE_FP8_FACTOR = 1.2, 1.4
SKEWED_FACTOR, MORE_SOCKETS_FACTOR = 1.25, 0.3
OWN_PAIR_FACTOR, ALL_TO_ALL_FACTOR, MOST_ENGINE_TOKENS = 1.1, 1.5, 32

Json = dict[str, Any]


def curve(ranks: int, size: int) -> float:
    return ranks * (1 + size / 1e6)


def option(words: list[str], flag: str, default: str = "") -> str:
    return words[words.index(flag) + 1] if flag in words else default


def sizes(words: list[str]) -> list[int]:
    first, last = (
        int(option(words, flag).rstrip("KM")) << unit_bits(option(words, flag)) for flag in ("-b", "-e")
    )
    return [size for power in range(20) if (size := first * int(option(words, "-f")) ** power) <= last]


def unit_bits(size: str) -> int:
    return {"K": 10, "M": 20}.get(size[-1], 0)


def measurement(size: int, time: float) -> Json:
    return {"time_us": time, "busbw": size / time / 1e3}


def result(words: list[str], collective: str, size: int, time: float) -> Json:
    time *= (WINDOWS_FACTOR if "-R" in words else 1) * (OFFSET_FACTOR if "--offset" in words else 1)
    time *= SKEWED_FACTOR if collective.endswith("_skewed") else 1
    sockets = MORE_SOCKETS_FACTOR if "NCCL_SOCKET_NTHREADS" in os.environ else 1
    peer = measurement(size, PEER_FACTOR * sockets * time) if "--against" in words else None
    return {
        "collective": collective,
        "bytes": size,
        "type": option(words, "-d"),
        "op": "sum",
        "root": -1,
        "out_of_place": {"weft": measurement(size, time), "peer": peer},
        "in_place": {"weft": measurement(size, IN_PLACE_FACTOR * time), "peer": peer},
    }


def benchmark(name: str, what: str, baseline: str, ratio: float) -> Json:
    line = {"benchmark": name, "what": what, "baseline": baseline}
    return line | {"time_us": 100, "baseline_us": 100 * ratio, "ratio": ratio}


def moe(words: list[str]) -> list[Json]:
    """Skewed routing has the worse ratios, and FlashInfer's largest batch does not fit."""
    lines, peer = [], option(words, "--against")
    for tokens in option(words, "--tokens").split(","):
        ratios = {"Weft's allgather and reduce-scatter": OWN_PAIR_FACTOR}
        if peer.endswith("libnccl.so.2"):
            ratios["NCCL's allgather and reduce-scatter"] = PEER_FACTOR
        elif peer and int(tokens) <= MOST_ENGINE_TOKENS:
            ratios["FlashInfer's all-to-all"] = ALL_TO_ALL_FACTOR
        for routing, factor in (("uniform", 1), ("skewed", SKEWED_FACTOR)):
            what = f"{routing}:{tokens}x{option(words, '--width', '7168')}"
            lines += [benchmark("moe", what, name, ratio / factor) for name, ratio in ratios.items()]
    return lines


def beside_engines(run: Json, words: list[str]) -> None:
    """Replaces NCCL. The engines' kernels run out of place only, and their norm wins at one shape."""
    run["peer"]["name"] = "FlashInfer"
    for line in run["results"]:
        time = ENGINE_FACTOR * line["out_of_place"]["weft"]["time_us"]
        line["out_of_place"]["peer"] = measurement(line["bytes"], time) | {"variant": "vLLM two-shot"}
        line["in_place"]["peer"] = None
    for hidden in option(words, "--hidden").split(","):
        for rows in option(words, "--rows").split(","):
            plain = 0.9 if (rows, hidden) == ("32", "8192") else ENGINE_FACTOR
            for suffix, ratio in (("", plain), (":fp8", ENGINE_FP8_FACTOR)):
                what = f"bfloat16:{rows}x{hidden}{suffix}"
                line = benchmark("all_reduce_norm", what, "FlashInfer's fused norm", ratio)
                run["benchmarks"].append(line | {"variant": "FlashInfer one-shot"})


def perf(ranks: int, words: list[str]) -> Json:
    tests, gpus = words[0].split(","), int(os.environ["MOCK_GPUS"])
    benchmarks = [
        benchmark("gate", "summed token of 80", "NCCL's allreduce", 4),
        benchmark("all_reduce_norm", "bfloat16:8x4096", "Weft's allreduce and a norm", 2),
        benchmark("all_reduce_norm", "bfloat16:8x4096", "NCCL's allreduce and a norm", 5),
    ]
    collectives = [name for name in tests if name not in ("gate", "all_reduce_norm", "moe")]
    peer = {"name": "NCCL", "version": "0.0-synthetic", "init_ms": 1000, "init_gpu_bytes": 100 << 20}
    run = {
        "format": "weft-perf",
        "version": 1,
        "date": "1970-01-01T00:00:00Z",
        "settings": {"memory": option(words, "--memory")},
        "ranks": [{"host": "mock", "device": rank % gpus, "device_name": DEVICE} for rank in range(ranks)],
        "weft": {"name": "Weft", "version": "0.0-synthetic", "init_ms": 100, "init_gpu_bytes": 20 << 20},
        "peer": peer if "--against" in words else None,
        "results": [result(words, c, size, curve(ranks, size)) for c in collectives for size in sizes(words)],
        "benchmarks": [line for line in benchmarks if line["benchmark"] in tests],
        "summary": {"wrong": int(os.environ.get("MOCK_WRONG", "0"))},
    }
    if "moe" in tests:
        run["benchmarks"] += moe(words)
    elif option(words, "--against").startswith("flashinfer:"):
        beside_engines(run, words)
    return run


def floors(what: str) -> Json:
    sums = [
        {
            "kernel": "sum",
            "ranks": ranks,
            "bytes": 1 << bits,
            "time_us": BARE_FACTOR * curve(ranks, 1 << bits),
        }
        for ranks in (2, 4, 8)
        for bits in range(10, 29, 2)
    ]
    launch = [{"kernel": "empty", "ranks": 1, "bytes": 0, "time_us": LAUNCH_TIME}]
    return {"format": "weft-floors", "version": 1, "results": sums if what == "sums" else launch}


if __name__ == "__main__":
    if sys.argv[2] == "weft-floors":
        print(json.dumps(floors(sys.argv[3])))
    else:
        Path(option(sys.argv, "--json")).write_text(json.dumps(perf(int(sys.argv[1]), sys.argv[3:])))
