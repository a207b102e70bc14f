#!/usr/bin/env python3
"""Holds the manual against the code: its links, names, commands, configs and programs.

usage: check.py BUILD
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools"))
import manual  # noqa: E402
from manual import ROOT  # noqa: E402

BUILD = Path(sys.argv[1])
RMCAST = str(BUILD / "rmcast")
BLOCKS = [block for page in manual.pages() for block in manual.blocks(page)]
TOOLING = ("include", "src", "tests", "bench", "cmake", "examples", "CMakeLists.txt", "dev")


def refusal(*command: str, folder: str = ".") -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    return result.stderr.strip() or "it failed" if result.returncode != 0 else ""


def links() -> Iterator[str]:
    for page in manual.pages():
        text = re.sub(r"`[^`]*`", "", manual.prose(page.read_text()))
        for file, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in manual.anchors(target.read_text())):
                yield f"{page.name}: the link to {file}#{anchor} leads nowhere"


def table_of_pages() -> Iterator[str]:
    table = (ROOT / "README.md").read_text().split("## Documentation")[1]
    for page in manual.topics():
        if f"(docs/{page.name})" not in table:
            yield f"README.md: the table lacks docs/{page.name}"


def table_of_commands() -> Iterator[str]:
    page = (ROOT / "docs/command-line.md").read_text()
    for command in manual.commands([RMCAST]):
        if not re.search(rf"^\| .*`rmcast {command}\b", page, re.M):
            yield f"command-line.md: the table lacks {command}"


def table_of_events() -> Iterator[str]:
    page = (ROOT / "docs/guide.md").read_text()
    header = (ROOT / "include/rmcast/event.h").read_text()
    for kind in re.findall(r"^    RMC_EVENT_(\w+),", header, re.M):
        if f"`{kind}`" not in page:
            yield f"guide.md: the table of events lacks {kind}"


def table_of_folders() -> Iterator[str]:
    page = (ROOT / "docs/architecture.md").read_text()
    for folder in [*ROOT.glob("src/*/"), *ROOT.glob("src/*/*/")]:
        if folder.is_dir() and f"`{folder.name}`" not in page:
            yield f"architecture.md: the table lacks {folder.relative_to(ROOT)}"


def names() -> Iterator[str]:
    files = [f for top in TOOLING for f in [ROOT / top, *(ROOT / top).rglob("*")] if f.is_file()]
    code = "\n".join(file.read_text(errors="replace") for file in files)
    known = set(re.findall(r"\w+", code))
    for name in re.findall(r"^    X\((\w+), \w+, RMC_TYPE_", code, re.M):
        known |= {f"rmc_{un}pack_{name}{array}" for un in ("", "un") for array in ("", "_array")}
    for page in manual.pages():
        names = re.findall(r"\b(?:rmc_[a-z0-9_]+|RMC(?:AST)?_[A-Z0-9_]+)\b(?!\*)", page.read_text())
        for name in set(names):
            if name not in known and not name.endswith("_"):
                yield f"{page.name}: the code has no {name}"


def command_lines() -> Iterator[str]:
    """The command reads its options, and refuses any that are wrong, before it heeds --help."""
    commands = manual.commands([RMCAST])
    texts = [block.code for block in BLOCKS if block.language == "sh"]
    texts += [manual.help_text([RMCAST], c).split("Examples:")[1].split("Options:")[0]
              for c in commands]
    for line in re.findall(r"(?:^|[\s/])rmcast ([a-z][^\n|<>#&;\\]*)", "\n".join(texts)):
        command, *words = shlex.split(line.replace("$(", "").replace(")", ""))
        if problem := refusal(RMCAST, command, "--help", *words):
            yield f"'rmcast {line.strip()}': {problem}"


def configs() -> Iterator[str]:
    keys = json.loads((ROOT / "conf/rmcast.schema.json").read_text())["properties"]
    for block in (block for block in BLOCKS if block.language == "json"):
        value, _ = json.JSONDecoder().raw_decode(block.code)
        if sum(key in keys for key in value) * 2 <= len(value):
            continue  # some command's output
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(block.code)
            refusal(RMCAST, "keygen", "job.key", folder=folder)
            if problem := refusal(RMCAST, "check", "config.json", folder=folder):
                yield f"{block.page.name}:{block.line}: {problem}"


def code() -> Iterator[str]:
    tests = "".join(file.read_text() for file in ROOT.glob("tests/docs/*.c"))
    for block in (block for block in BLOCKS if block.language == "c"):
        program = BUILD / "tests" / f"snippet_{block.name.replace('/', '_')}"
        if not block.is_program and f'#include "{block.name}.inc"' not in tests:
            yield f"{block.page.name}:{block.line}: no test in tests/docs includes {block.name}.inc"
        if block.is_program and (problem := refusal(RMCAST, "run", "-n", "2", str(program))):
            yield f"{block.page.name}:{block.line}: {problem}"
    first = next(block for block in BLOCKS if block.page.name == "README.md" and block.is_program)
    if not (ROOT / "examples/hello.c").read_text().endswith(first.code):
        yield "README.md: the first program is not examples/hello.c"


def main() -> int:
    tables = table_of_pages, table_of_commands, table_of_events, table_of_folders
    checks = *tables, links, names, command_lines, configs, code
    problems = [problem for check in checks for problem in check()]
    print("\n".join(problems))
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
