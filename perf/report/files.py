"""Reads the JSON of weft-perf and weft-floors, or says why a file cannot be read."""

import json
from pathlib import Path
from typing import Any

Json = dict[str, Any]

LARGEST_FILE_BYTES = 256 << 20
LARGEST_NUMBER = 1e18

# The fields that the report uses. A list gives the shape of each item, and (shape, None) may also be null.
LIBRARY = {"name": str, "version": str, "init_ms": float, "init_gpu_bytes": float}
MEASUREMENT = ({"time_us": float, "busbw": float, "variant": (str, None)}, None)
PLACEMENT = {"weft": MEASUREMENT, "peer": MEASUREMENT}
SHAPES = {
    "weft-perf": {
        "date": str,
        "settings": {"memory": str},
        "ranks": [{"host": str, "device": float, "device_name": str}],
        "weft": LIBRARY,
        "peer": (LIBRARY, None),
        "results": [
            {"collective": str, "bytes": float, "type": str, "op": str, "root": float}
            | {"out_of_place": PLACEMENT, "in_place": PLACEMENT}
        ],
        "benchmarks": [
            {"benchmark": str, "what": str, "time_us": float, "variant": (str, None)}
            | {"baseline": (str, None), "baseline_us": (float, None), "ratio": (float, None)}
        ],
        "summary": {"wrong": float},
    },
    "weft-floors": {"results": [{"kernel": str, "ranks": float, "bytes": float, "time_us": float}]},
}


class Unreadable(Exception):
    """Its message is the cause."""


def syntax_problem(error: json.JSONDecodeError) -> str:
    text, place = error.doc.rstrip(), f"line {error.lineno}, column {error.colno}"
    if not text:
        return "it is empty; weft-perf fills its file only when the run ends"
    if text.startswith("#"):
        return "it is not JSON; to save weft-perf's results, give it --json FILE"
    if error.msg == "Extra data":
        return f"more text follows the JSON at {place}; a file holds one run"
    if text.lstrip().startswith("{") and (error.pos >= len(text) or not text.endswith("}")):
        return f"it is cut short: the JSON breaks off at {place}"
    return f"it is not valid JSON: {error.msg} at {place}"


def parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            data = file.read(LARGEST_FILE_BYTES + 1)
        if len(data) > LARGEST_FILE_BYTES:
            raise Unreadable(f"it is larger than {LARGEST_FILE_BYTES >> 20} MiB")
        return json.loads(data)
    except OSError as error:
        raise Unreadable(f"it cannot be opened: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Unreadable(f"it is not {error.encoding} text: {error.reason} at byte {error.start}") from error
    except json.JSONDecodeError as error:
        raise Unreadable(syntax_problem(error)) from error
    except (RecursionError, ValueError) as error:
        raise Unreadable("its JSON is nested too deeply, or has a number that is too long") from error


def check_shape(value: Any, shape: Any, where: str) -> None:
    if isinstance(shape, tuple):
        if value is not None:
            check_shape(value, shape[0], where)
    elif isinstance(shape, dict) and isinstance(value, dict):
        for key, inner in shape.items():
            if key not in value and not isinstance(inner, tuple):
                raise Unreadable(f"it has no {where}.{key}")
            check_shape(value.setdefault(key, None), inner, f"{where}.{key}")
    elif isinstance(shape, list) and isinstance(value, list):
        for index, item in enumerate(value):
            check_shape(item, shape[0], f"{where}[{index}]")
    elif shape is float and type(value) in (int, float):
        if not abs(value) < LARGEST_NUMBER or (value < 0 and where.endswith(("_us", ".bytes"))):
            raise Unreadable(f"its {where} is out of range")
    elif shape is not str or not isinstance(value, str):
        kinds = {dict: "an object", list: "a list", str: "a string", float: "a number"}
        raise Unreadable(f"its {where} is not {kinds[shape if isinstance(shape, type) else type(shape)]}")


def read_result(path: Path) -> Json:
    content = parse(path)
    if not isinstance(content, dict):
        raise Unreadable("it is JSON, but not weft-perf's, which is one object")
    name, version = content.get("format"), content.get("version")
    if not isinstance(name, str):
        tool = "nccl-tests'" if "nccl_version" in content else "another tool's"
        raise Unreadable(f'it is {tool} JSON: it has no "format": "weft-perf"')
    if name not in SHAPES:
        raise Unreadable(f"its format is {name}, not weft-perf")
    if version != 1:
        raise Unreadable(f"it has version {version!r} of the format, and this Weft reads version 1")
    check_shape(content, SHAPES[name], "")
    return content


def may_be_result(path: Path) -> bool:
    """Tells a folder's results, whatever their names, from its logs, plots and notes."""
    if path.suffix.lower() == ".json":
        return not path.is_fifo()
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(64)
    except OSError:
        return False
    return start.decode(json.detect_encoding(start), "ignore").lstrip().startswith("{")


def read_records(path: Path) -> dict[str, Json]:
    """The outcome of each run, as scripts/compare noted it. Empty if there is no such record."""
    try:
        records = parse(path)
        check_shape(records, {}, "")
        check_shape(list(records.values()), [{"outcome": str}], "")
    except Unreadable:
        return {}
    return records
