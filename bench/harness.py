"""What breadth.py and compare.py share: running cases on test hosts, in turns, into a JSON file."""
import argparse
import json
import os
import platform
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HOSTS = Path(__file__).resolve().with_name("hosts.sh")


@dataclass
class Case:
    """One figure. `environment` is for hosts.sh and the program; `figure` is an output key."""

    row: str
    column: str
    program: Path
    arguments: list[str]
    figure: str
    ranks: int = 2
    environment: dict[str, str] = field(default_factory=dict)


def parser(description: str) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("build", type=Path, help="the build folder")
    result.add_argument("--only", default="", type=lambda text: re.compile(text), metavar="REGEX",
                        help='measure the cases whose "ROW: COLUMN" matches')
    result.add_argument("--runs", type=int, default=3, help="of each case, for the median")
    result.add_argument("--seconds", type=float, default=0.5, help="for each run")
    result.add_argument("--output", type=Path, metavar="FILE",
                        help="keep the figures in this JSON file, beside those that it has")
    return result


def run(case: Case) -> float | None:
    """The sum over the ranks that report the figure, or None if any rank failed."""
    done = subprocess.run([HOSTS, case.program.resolve(), str(case.ranks), *case.arguments],
                          env={**os.environ, **case.environment}, text=True,
                          capture_output=True, check=False)
    lines = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
    values = [line[case.figure] for line in lines if case.figure in line]
    if done.returncode == 0 and values:
        return float(sum(values))
    print(f"{case.row}: {case.column} failed: {done.stderr.strip()[-300:]}", file=sys.stderr)
    return None


def hardware() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {"processor": model[1] if model else platform.machine(), "cores": os.cpu_count(),
            "kernel": platform.release().split("-")[0]}


def measure(cases: list[Case], options: argparse.Namespace) -> dict[str, Any]:
    """Cases with the same row and column are variants, of which the best median counts. A case
    that failed even once has no figure."""
    cases = [case for case in cases if options.only.search(f"{case.row}: {case.column}")]
    if not cases or options.runs < 1:
        sys.exit("there is nothing to measure: see --only and --runs")
    turns = [[run(case) for case in cases] for _ in range(options.runs)]

    medians: dict[tuple[str, str, str], list[float]] = {}
    for case, values in zip(cases, zip(*turns)):
        variants = medians.setdefault((case.row, case.column, case.figure), [])
        if None not in values:
            variants.append(round(statistics.median(values), 3))

    kept = options.output is not None and options.output.exists()
    results: dict[str, Any] = json.loads(options.output.read_text()) if kept else {"rows": {}}
    results["hardware"] = hardware()
    for (row, column, figure), variants in medians.items():
        best = min if figure.endswith("_us") else max
        entry = results["rows"].setdefault(row, {"figure": figure, "values": {}})
        entry["values"][column] = best(variants, default=None)
    if options.output is not None:
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    return results
