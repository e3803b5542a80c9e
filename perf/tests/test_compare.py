"""Runs scripts/compare: its host half for real, and its GPU half against mocks. No test asserts a speed.

usage: test_compare.py TEST, with the environment of test_perf.py.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from test_perf import PERF, SKIPPED, USAGE, measure, run

HERE = Path(__file__).resolve().parent
COMPARE = str(HERE.parents[1] / "scripts/compare")
PROGRAMS = Path(PERF).parent
REPORT = [COMPARE, "--bin", str(PROGRAMS), "--report"]  # with --bin, it installs nothing
SYNTHETIC = shlex.join([sys.executable, "-S", str(HERE / "synthetic.py")])
FAILED = 1

MOCKS = {
    "nvidia-smi": 'seq -f "GPU %g: mock" "$MOCK_GPUS"',
    "nvidia-cuda-mps-control": '[ "$1" = -d ] || case $(cat) in get_server_list) echo 10;; '
    '"get_client_list 10") seq 11 12;; terminate_client*) echo 0;; esac',
    "mpirun": 'while [ "$1" != -np ]; do shift; done; export RANKS=$2; shift 2; exec "$@"',
    "weft-perf": f'eval "$MOCK_FAULT"; exec {SYNTHETIC} "$RANKS" weft-perf "$@"',
    "weft-floors": f'exec {SYNTHETIC} 1 weft-floors "$@"',
    "libnccl.so.2": "",
    "weft-perf-flashinfer.so": "",
}


def skip(why: str) -> None:
    print(f"skipped: {why}")
    sys.exit(SKIPPED)


def mock_machine(folder: Path, gpus: int) -> list[str]:
    """Returns the start of a command line that uses it."""
    for name, script in MOCKS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ.update(PATH=f"{folder}:{os.environ['PATH']}", MOCK_GPUS=str(gpus))
    return [
        COMPARE,
        "--bin",
        str(folder),
        "--nccl",
        str(folder / "libnccl.so.2"),
        "--out",
        str(folder / "out"),
    ]


def curves(path: Path) -> dict[str, int]:
    """How many points each curve of the first panel has."""
    if not path.exists() and subprocess.call(["/usr/bin/python3", "-c", "import matplotlib"]):
        skip("the tables are right, but the plots need matplotlib")
    groups = [g for g in ElementTree.parse(path).findall(".//{*}g") if g.get("id", "").startswith("0:")]
    return {group.attrib["id"][2:]: len(group.findall(".//{*}use")) for group in groups}


def assert_has(text: str, *parts: str) -> None:
    for part in parts:
        assert part in text, f"no '{part}' in:\n{text}"


def assert_verdicts(tables: str, verdicts: dict[str, tuple]) -> None:
    """Each target has its figure, and then a verdict for each rank count, or None where it does not hold."""
    for target, (figure, *words) in verdicts.items():
        row = next(row for row in tables.splitlines() if f"{target} |" in row)
        for cell, word in zip(row.rstrip(" |").split(" | ")[2:], words, strict=True):
            start, end = (figure, f": {word}") if word else ("no target", "")
            assert cell.startswith(start) and cell.endswith(end), (target, cell)


def check_posing_as_hosts(folder: Path) -> None:
    """Runs the tcp suite's own commands on CPU ranks, under settings that it must override."""
    folder.mkdir()
    command = [*mock_machine(folder, gpus=4), "tcp", "--ranks", "4", "--dry-run"]
    os.environ["WEFT_HOST_ID"] = "one host"
    channels = []
    for line in run(command).stdout.splitlines():
        words = shlex.split(line)
        program = words.index(str(folder / "weft-perf"))
        launcher = [os.environ["MPIRUN"], *words[words.index("mpirun") + 1 : program]]
        flags = " ".join(words[program + 1 : words.index("--against")])
        report, _ = measure(f"{flags} --memory host -G 0 -b 1K -e 1K --samples 1", launcher=launcher)
        channels.append(report["ranks"][2]["channels"])
    apart, in_pairs = ["tcp", "tcp", "self", "tcp"], ["tcp", "tcp", "self", "shm"]
    assert channels == [apart, apart, in_pairs], channels


def test_host(folder: Path) -> None:
    if "MPIRUN" not in os.environ or len(os.sched_getaffinity(0)) < 2:
        skip("needs a build with MPI, and two CPUs")
    command = [
        COMPARE,
        "host",
        "--ranks",
        "2",
        "--bin",
        str(PROGRAMS),
        "--out",
        str(folder),
        "--timeout",
        "200",
    ]
    tables = run([*command, "--", "-e", "1K", "-n", "1", "--samples", "1"]).stdout
    lines = json.loads((folder / "host-2.json").read_text())["results"]
    pair = next(line for line in lines if (line["bytes"], line["type"]) == (1024, "float"))["out_of_place"]
    assert_has(tables, f"({pair['peer']['time_us'] / pair['weft']['time_us']:.2f}x) |", "Open MPI")
    assert ": met |" not in tables, "a target was met on a part of its range"
    assert run([*REPORT, str(folder)]).stdout == tables == (folder / "report.md").read_text()
    check_posing_as_hosts(folder / "mock")
    assert curves(folder / "host-all_reduce.svg") == {"Weft": 5, "MPI": 5, "Weft, bf16": 5}
    assert curves(folder / "host-all_gather.svg")["MPI"] == 4


def check_uneven_moe_and_tcp(folder: Path) -> None:
    folder.mkdir()
    command = mock_machine(folder, gpus=1)
    alone = run([*command, "engines", "--only", "moe", "--ranks", "4"]).stdout
    assert_has(alone, "| tokens a rank | Weft | FlashInfer's all-to-all |", "| 4 | 1 | 100 | 150 (1.50x) |")
    run([*command, "uneven", "moe"])
    # The user's setting must not reach the runs at NCCL's defaults.
    tables = run(["env", "NCCL_SOCKET_NTHREADS=8", *command, "tcp"]).stdout
    assert_has(
        tables,
        "| ranks | size | broadcasts | skewed | reduces | skewed |",
        "| 4 | 16 KiB | 4.07 / 12.2 (3.00x) | 5.08 / 15.2 (3.00x) | 4.07 / 12.2 (3.00x) | 5.08 / 15.2",
        "| 8 | 64 MiB | 545 / 1,635 (3.00x) |",
        "| 4 | 32 | 100 | 300 (3.00x) | 110 (1.10x) | 150 (1.50x) |",
        "| 4 | 128 | 100 | 300 (3.00x) | 110 (1.10x) |  |",
        "| size | 2 ranks | 4 ranks | two islands of two |",
        "| 256 KiB | 2.52 / 7.57 (3.00x) | 5.05 / 15.1 (3.00x) | 5.05 / 15.1 (3.00x) |",
        "| 1 MiB | 4.10 / 3.69 (0.90x) | 8.19 / 7.37 (0.90x) | 8.19 / 24.6 (3.00x) |",
        "| 256 MiB | 539 / 485 (0.90x) | 1,078 / 970 (0.90x) |  |",
        "| uneven-2, moe-2 | skipped: it runs only at 4 or 8 ranks |",
    )
    verdicts = {
        "`reduces_skewed` | 2x NCCL to 256 KiB": ("2.73x", None, "met", "met"),
        "`broadcasts` | slower at no size to 64 MiB": ("2.73x", None, "met", "met"),
        "to 32 tokens": ("2.40x at 1 token", None, "**missed**", "**missed**"),
        "1.5x at 128 tokens": ("2.40x at 128 tokens", None, "met", "met"),
        "from 16 tokens": ("0.88x at 16 tokens", None, "**missed**", "**missed**"),
        "over tcp | 2x NCCL to 64 KiB": ("2.73x", "met", "met", None),
        "slower at no size to 256 MiB": ("0.82x", "**missed**", "**missed**", None),
        "two islands of two | 2x NCCL to 64 KiB": ("2.73x", None, "met", None),
    }
    assert_verdicts(tables, verdicts)
    assert_has(tables, "all-to-all | no target | 1.20x at 1 token: met in part of the range | not measured |")
    other_width = run([*command, "moe", "--ranks", "8", "--", "--width", "64"]).stdout
    assert_has(other_width, "## moe-8.json", "| moe | uniform:1x64 |")


def test_gpu(folder: Path) -> None:
    check_uneven_moe_and_tcp(folder / "more")
    suites = ["graphs", "eager", "windows", "alignment", "pcie", "floors", "engines"]
    tables = run([*mock_machine(folder, gpus=1), *suites, "--ranks", "2,8"]).stdout
    assert_has(
        tables,
        "**All ranks shared one GPU.** SYNTHETIC GPU",
        "| 1 KiB | 2.00 / 6.01 (3.00x) | 8.01 / 24.0 (3.00x) |",
        "| 256 MiB | 539 / 1,617 (3.00x) | 2,155 / 6,466 (3.00x) |",
        "| `sendrecv` | 2.7x (2.73x) |",
        "| summed, beside NCCL's allreduce | 100 / 400 (4.00x) |",
        "| 8 x 4096 | 100 (2.00x, 5.00x) |",
        "| 1.7x NCCL in geometric mean | 2.73x: met | 2.73x: met |",
        "### Through host memory",
        "| 2x NCCL from 16 MiB, with int8 | 2.73x at ",
        "| 25% of NCCL's time | 10.0%: met |",
        "| at most 64 MiB of GPU memory a rank | 20.0 MiB: met |",
        "| host `all_reduce` | 1.2x at every size | not measured |",
        "| 8 KiB | 2.02 / 2.42 (1.20x), vLLM two-shot | 8.07 / 9.68 (1.20x), vLLM two-shot |",
        "| 8 x 4096 | 100 / 120 (1.20x), FlashInfer one-shot |",
        "| 512 x 8192 | 100 / 140 (1.40x), FlashInfer one-shot |",
        "| fused norm | 1.17x (0.90x) |",
        "| fused norm | 1.1x FlashInfer at every shape | 0.90x at 32 x 8192: **missed** |",
        "| fused norm | 1.3x FlashInfer in geometric mean | 1.17x: **missed** |",
        "| fused norm with fp8 output | 1.1x FlashInfer at every shape | 1.40x at 1 x 4096: met |",
        "| fused norm with fp8 output | 1.3x FlashInfer in geometric mean | 1.40x: met |",
    )
    verdicts = {
        "3.5x at more": ("2.73x", "met", "**missed**"),
        "1.5x NCCL on windows": ("1.36x", "**missed**", "**missed**"),
        "the bare one-shot": ("1.25x", "met", "met"),
        "an empty launch": ("2.73x", "met", "met"),
        "better mode": ("2.73x", "met", "met"),
        "odd counts": ("1.00x", "met", "met"),
        "or vLLM at no size": ("1.20x", "met", "met"),
        "better of them in geometric mean": ("1.20x", "met", "met"),
        "1.15x of the bare two-shot": ("1.25x", "**missed**", "**missed**"),
        "1.5x NCCL at every size": ("2.73x", "met", "met"),
        "pointers offset by 2 bytes": ("2.00x", "**missed**", "**missed**"),
    }
    assert_verdicts(tables, verdicts)
    names = (
        "Weft",
        "NCCL",
        "Weft, windows",
        "NCCL, windows",
        "best of FlashInfer and vLLM",
        "bare kernels, fp32",
    )
    assert curves(folder / "out/gpu-all_reduce.svg") == dict.fromkeys(names, 10)
    assert curves(folder / "out/eager-all_reduce.svg") == {"Weft": 4, "NCCL": 4, "an empty launch": 4}


def test_failures(folder: Path) -> None:
    command = [*mock_machine(folder, gpus=1), "eager"]
    run([*command, "--ranks", "2,3"])
    os.environ["MOCK_FAULT"] = (
        "case $RANKS in 2) echo broken >&2; exit 3;; 4) export MOCK_WRONG=7;; 5) exit;; esac"
    )
    tables = run([*command, "--ranks", "2,4,5,8"], FAILED).stdout
    assert_has(
        tables,
        "| size | 3 ranks | 8 ranks |",
        "| eager-2 | failed: exit status 3; see eager-2.log |",
        "| eager-4 | left out: 7 wrong values |",
        "| eager-5 | failed: wrote no JSON",
    )
    ends_gpu_work = "terminate_client 10 11: 0", "terminate_client 10 12: 0"
    assert_has((folder / "out/eager-2.log").read_text(), "broken", *ends_gpu_work)
    assert "terminate_client" not in (folder / "out/eager-8.log").read_text()
    os.environ["MOCK_FAULT"] = "trap 'echo killed; exit' TERM; for _ in $(seq 200); do sleep 1; done"
    assert_has(run([*command, "--ranks", "2", "--timeout", "1"], FAILED).stdout, "failed: not done in 1 s")
    assert_has((folder / "out/eager-2.log").read_text().partition("killed")[0], *ends_gpu_work)
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    assert_has(run([*command, "--ranks", "6"], SKIPPED).stdout, "| eager-6 | skipped: there is no GPU |")


def test_options(folder: Path) -> None:
    command = mock_machine(folder, gpus=4)
    lines = run([*command, "--dry-run"]).stdout.splitlines()
    assert not any("flashinfer" in line for line in lines), "only the engines suite may need the download"
    engines = run([*command, "engines", "--ranks", "2,3,8", "--dry-run"]).stdout
    two, _, three, _, eight, moe = engines.splitlines()
    assert_has(moe, "/weft-perf moe ", "--against flashinfer:")
    assert_has(three, "skipped: the engines' kernels take 2, 4 or 8 ranks")
    assert_has(eight, "WEFT_MAX_CTAS=16", f"--against flashinfer:{folder}/weft-perf-flashinfer.so")
    assert "MAX_CTAS" not in two and "libnccl" not in two
    only = run([*command, "graphs", "eager", "--only", "gate,broadcast", "--ranks", "2", "--dry-run"]).stdout
    assert " broadcast,gate -b" in only and "eager" not in only
    lines.append(two)
    commands = {Path(line.split()[-1]).stem: line for line in lines if "--json" in line}
    assert_has(
        commands["graphs-8"], "WEFT_MAX_CTAS=16 NCCL_MAX_CTAS=16 NCCL_MULTI_RANK_GPU_ENABLE=1", "with-mps"
    )
    assert_has(commands["graphs-8"], "NCCL_SET_STACK_SIZE=1")
    assert_has(commands["int8-4"], "WEFT_TRANSPORTS=shm NCCL_P2P_DISABLE=1 WEFT_WIRE=int8")
    assert_has(commands["graphs-4"], "WEFT_MAX_CTAS=32 NCCL_MAX_CTAS=32 timeout", "--against")
    assert_has(commands["tcp-4"], "NCCL_NET=Socket NCCL_SOCKET_NTHREADS=2 NCCL_NSOCKS_PERTHREAD=2", " -n 3 ")

    # The real weft-perf takes each command line, once it is moved to the CPU and made small.
    sweeps = ("graphs", "engines", "eager", "windows", "aligned", "offset", "odd", "shm", "uneven", "moe")
    for sweep in sweeps:
        flags = (
            commands.get(f"{sweep}-2", commands.get(f"{sweep}-4"))
            .partition("/weft-perf ")[2]
            .partition(" --json")[0]
            .partition(" --against")[0]
        )
        report, _ = measure(
            f"{flags} --memory host -G 0 -e 32K --samples 1 --rows 1 -t 2".replace(",gate", "").replace(
                " --fp8", ""
            )
        )
        assert all(line["count"] % 2 == (sweep == "odd") for line in report["results"])
    # The report finds the lines of moe, which ran last, by these names.
    names = {(line["what"], line["baseline"]) for line in report["benchmarks"]}
    assert ("skewed:128x7168", "Weft's allgather and reduce-scatter") in names

    (folder / "bare").mkdir()
    (folder / "bare/weft-perf").touch()
    complaints = {
        "grafs": "unknown suite",
        "--ranks 1": "2 ranks or more",
        "--ranks 2,x": "not a whole number",
        f"--nccl {folder}/none": "there is no",
        f"--bin {HERE}": "no weft-perf",
        "--only allreduce": "unknown test",
        f"engines --bin {folder}/bare": "scripts/build-flashinfer makes it",
    }
    for flags, complaint in complaints.items():
        assert_has(run([*command, *flags.split()], USAGE).stderr, complaint)
    (folder / "graphs-2.json").write_text('{"format": "weft-perf", "vers')
    assert_has(run([*REPORT, str(folder)], FAILED).stdout, "| graphs-2 | left out")


def test_any_file(folder: Path) -> None:
    """Whatever its name, and however an editor or a copy has saved it."""
    result, _ = measure("reduce -t 2 -r 1 -b 1K -e 4K -f 4 --against built-in")
    line = result["results"][1]
    line["out_of_place"]["weft"] |= {"time_us": 12.5, "busbw": 0.33}
    line["out_of_place"]["peer"]["time_us"] = 25
    text = json.dumps(result, indent=1)
    files = {
        "my run.txt": text.encode("utf-8-sig"),
        "runs.json": text.replace("\n", "\r\n").encode("utf-16"),
        "graphs-2.json": text.encode(),  # a suite's name, but not its run
    }
    for name, data in files.items():
        (folder / name).write_bytes(data)
    (folder / "notes.txt").write_text("not a result")
    tables = run([*REPORT, str(folder)]).stdout
    assert_has(tables, *(f"## {name}\n" for name in files), "### reduce, float, sum, root 1")
    assert tables.count("| 4 KiB | 12.5 / 25.0 (2.00x) | 0.33 |") == 3 and "notes" not in tables

    odd = "<b>|[x](y)$a^$\x1b[2J\n# \udcff"
    result["ranks"][0]["device_name"] = result["peer"]["name"] = odd
    path, out = folder / "odd", folder / "out"
    path.write_text(json.dumps(result))
    tables = run([*REPORT, str(path), "--out", str(out)]).stdout
    assert_has(tables, r"\<b\>\|\[x\](y)\$a^\$\\x1b\[2J\\n\# \\udcff")
    assert "\x1b" not in tables and "<b>" not in tables
    assert curves(out / "run1-odd-reduce-float-sum-root-1.svg") == {"Weft": 2, ascii(odd)[1:-1]: 2}


def test_bad_files(folder: Path) -> None:
    result, output = measure("all_reduce -b 1K -e 1K")
    text = json.dumps(result)
    causes = {
        "": "it is empty",
        text[:200]: "it is cut short",
        text[:-1]: "it is cut short",
        text + text: "more text follows the JSON",
        output: "give it --json FILE",
        "[" * 100000: "nested too deeply",
        "[]": "not weft-perf's",
        '{"version": 1, "nccl_version": 22800}': "nccl-tests' JSON",
        '{"format": "weft-info", "version": 1}': "its format is weft-info",
        json.dumps(result | {"version": 2}): "version 2 of the format",
        json.dumps(result | {"ranks": [{}]}): r"it has no .ranks\[0\].host",
        json.dumps(result | {"summary": {"wrong": "0"}}): "its .summary.wrong is not a number",
        json.dumps(result | {"summary": {"wrong": float("nan")}}): "out of range",
    }
    for number, content in enumerate(causes):
        (folder / f"{number}.json").write_text(content)
    (folder / "binary.json").write_bytes(b"\x1f\x8b\x08\x08")
    (folder / "folder.json").mkdir()
    rows = run([*REPORT, str(folder)], FAILED).stdout.splitlines()
    why = {name: row for row in rows if row.startswith("| ") for name in row.split(" | ")[0][2:].split(", ")}
    for name, cause in [*enumerate(causes.values()), ("binary", "not utf-8 text"), ("folder", "directory")]:
        assert_has(why[str(name)], cause)
    assert_has(run([*REPORT, str(folder / "0.json")], FAILED).stderr, "0: left out: it is empty")


def test_floors(folder: Path) -> None:
    has_gpu = shutil.which("nvidia-smi") and not subprocess.call(
        ["nvidia-smi", "-L"], stdout=subprocess.DEVNULL
    )
    if not has_gpu or not (PROGRAMS / "weft-floors").exists():
        skip("weft-floors needs a GPU and a build with CUDA")
    run([COMPARE, "floors", "--bin", str(PROGRAMS), "--out", str(folder)])
    lines = [
        line for path in folder.glob("floors-*.json") for line in json.loads(path.read_text())["results"]
    ]
    assert {line["kernel"] for line in lines} == {"one_shot", "two_shot", "empty"}
    assert all(line["time_us"] > 0 for line in lines)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        globals()[f"test_{sys.argv[1]}"](Path(scratch))
