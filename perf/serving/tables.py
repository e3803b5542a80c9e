"""The table of a folder's results."""

import json
from pathlib import Path
from statistics import fmean, median
from typing import Any

from report.text import markdown, number_text, table

from .server import BATCHES, Failed

TIMES = {"graph_us": "graph", "step_us": "step"}


def logprob_gap(result: Any, reference: Any) -> str:
    pairs = zip(result["logprobs"], reference["logprobs"], strict=True)
    return f"{fmean(abs(own - other) for own, other in pairs):.4f}"


def row(path: Path, reference: Path) -> list[str]:
    try:
        result = json.loads(path.read_text())
        return [
            markdown(path.stem),
            *(number_text(median(result[key][str(batch)])) for key in TIMES for batch in BATCHES),
            number_text(median(result["prefill_ms"])),
            logprob_gap(result, json.loads(reference.read_text())) if reference.exists() else "",
            "yes" if result["batch_invariant"] else "no",
        ]
    except (ValueError, KeyError, TypeError):
        raise Failed(f"{path} or {reference} is not a result of time-vllm") from None


def results_table(folder: Path, reference: str) -> str:
    times = (f"{name} at batch {batch}, us" for name in TIMES.values() for batch in BATCHES)
    distance = f"logprobs' distance from {markdown(reference)}"
    header = ["server", *times, "prefill, ms", distance, "batch-invariant"]
    return table(header, (row(path, folder / f"{reference}.json") for path in sorted(folder.glob("*.json"))))
