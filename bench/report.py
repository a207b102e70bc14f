#!/usr/bin/env python3
"""Print the JSON of compare.py or breadth.py as a Markdown table, or the former as a chart."""
import argparse
import json
from html import escape
from pathlib import Path
from typing import Any

UNITS = {"messages_per_s": ("k/s", 1000), "mb_per_s": ("MB/s", 1), "p50_us": ("µs, median", 1),
         "p99_us": ("µs, p99", 1), "cpu_us": ("µs of CPU", 1)}
NOT_OTHERS = ("rmcast", "rmcast.aio", "unsealed", "limit")
OURS, THEIRS, INK = "#1f6feb", "#d29922", "#24292f"


def number(value: float | None) -> str:
    """Three significant digits."""
    if value is None:
        return "failed"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def best_library(row: dict[str, Any]) -> tuple[str, float] | None:
    others: list[tuple[str, float]] = [(name, value) for name, value in row["values"].items()
                                       if name not in NOT_OTHERS and value]
    others.sort(key=lambda other: other[1], reverse=not row["figure"].endswith("_us"))
    return others[0] if others else None


def ratios(row: dict[str, Any]) -> list[str]:
    ours, best = row["values"].get("rmcast"), best_library(row)
    others = (best[1] if best else None, row["values"].get("limit"))
    return [f"{ours / other:.2f}" if ours and other else "" for other in others]


def table(results: dict[str, Any]) -> str:
    rows = results["rows"]
    columns = list(dict.fromkeys(name for row in rows.values() for name in row["values"]))
    columns.sort(key=lambda name: name not in NOT_OTHERS)
    is_race = "rmcast" in columns
    titles = ["case", "unit", *columns] + ["÷ best other", "÷ limit"] * is_race
    lines = [titles, ["---"] * 2 + ["--:"] * (len(titles) - 2)]
    for name, row in rows.items():
        unit, scale = UNITS[row["figure"]]
        cells = {column: number(value and value / scale) for column, value in row["values"].items()}
        lines.append([name if is_race else f"`{name}`", unit,
                      *(cells.get(column, "") for column in columns),
                      *(ratios(row) if is_race else [])])
    return "\n".join("| " + " | ".join(line) + " |" for line in lines)


def chart(results: dict[str, Any]) -> str:
    """Bars for rmcast and the best other library, as shares of the limit."""
    rows = {name: row for name, row in results["rows"].items()
            if row["figure"] == "messages_per_s" and row["values"].get("limit")
            and row["values"].get("rmcast")}
    left, top, step, width = 170, 50, 30, 440
    shares = [value / row["values"]["limit"] for row in rows.values()
              for value in row["values"].values() if value]
    scale = width / max(shares, default=1)
    height = top + step * len(rows) + 10

    def text(x: float, y: float, words: str, anchor: str = "start") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'

    def bar(y: int, name: str, share: float, colour: str) -> str:
        return (f'<rect x="{left}" y="{y}" width="{share * scale:.1f}" height="11" '
                f'fill="{colour}"/>'
                + text(left + share * scale + 5, y + 10, f"{name} {share:.0%}"))

    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + width + 110}" '
             f'height="{height}" font-family="sans-serif" font-size="11" fill="{INK}">',
             '<rect width="100%" height="100%" fill="white"/>',
             text(10, 20, "Messages a second as a share of the limit: "
                          "rmcast and the best other library"),
             text(left + scale, top - 10, "limit", "middle"),
             f'<path d="M{left + scale:.0f} {top - 6}V{height - 10}" stroke="#ccc"/>']
    for index, (name, row) in enumerate(rows.items()):
        y, limit, best = top + index * step, row["values"]["limit"], best_library(row)
        parts += [text(left - 8, y + 15, name, "end"),
                  bar(y, "rmcast", row["values"]["rmcast"] / limit, OURS)]
        if best:
            parts.append(bar(y + 12, best[0], best[1] / limit, THEIRS))
    return "\n".join([*parts, "</svg>"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("form", choices=["table", "chart"])
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    print((table if options.form == "table" else chart)(json.loads(options.file.read_text())))


if __name__ == "__main__":
    main()
