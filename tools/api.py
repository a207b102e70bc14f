#!/usr/bin/env python3
"""Makes the API reference, docs/api/, from the public headers. With --check it only compares."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path

from manual import ROOT, write_if_changed

FOLDER = ROOT / "docs/api"
NOTICE = "<!-- Made from the headers by ./dev docs. -->\n"

# A comment that starts a line, a directive, or a declaration up to its unindented end.
PIECE = re.compile(
    r"^/\*(?P<comment>.*?)\*/\n"
    r"|^(?P<code>#(?:[^\n]*\\\n)*[^\n]*|\w[^\n]*(?:\n+[ {}][^\n]*)*)\n|^\n",
    re.M | re.S,
)
FRAMING = re.compile(
    r"^#ifdef __cplusplus\n.*?^#endif\n|^#(?:include|ifndef|endif|define RMCAST_)[^\n]*\n",
    re.M | re.S,
)
FUNCTION = re.compile(r"^(?:RMC_API|RMC_INLINE|static inline) [^(;]*?(\w+)\(", re.M)
TYPE = re.compile(r"^\} (\w+);|^typedef [^(;{]*\(\*(\w+)\)|^typedef [^(;{]*?(\w+);", re.M)
IDENTIFIER = re.compile(r"`[^`]*`|(<rmcast/\w+\.h>|\b(?:rmc|RMC|RMCAST)_[\w*]*\w\*?|\b[a-z]+_\w+)")


@dataclass
class Entry:
    comment: str = ""
    code: str = ""


@dataclass
class Header:
    name: str
    introduction: str
    entries: list[Entry]

    @property
    def summary(self) -> str:
        return re.split(r"(?<=\.)\s", " ".join(self.introduction.split()))[0]

    @property
    def functions(self) -> list[str]:
        return [name for entry in self.entries for name in FUNCTION.findall(entry.code)]


def read_header(path: Path) -> Header:
    """A comment belongs to the declarations from there to the next comment or blank line."""
    entries = [Entry()]
    for piece in PIECE.finditer(FRAMING.sub("\n", path.read_text())):
        if piece["code"] is not None:
            entries[-1].code += piece["code"] + "\n"
        else:
            entries.append(Entry(re.sub(r"^ \* ?", "", piece["comment"] or "", flags=re.M).strip()))
    introduction, *rest = [entry for entry in entries if entry.comment or entry.code]
    return Header(path.stem, introduction.comment, rest)


def read_headers() -> list[Header]:
    paths = sorted((ROOT / "include/rmcast").glob("*.h"))
    return [read_header(path) for path in paths if not path.stem.endswith("_inline")]


def mark_up(comment: str) -> str:
    """Indented lines are a table or code, and keep their layout."""
    parts = re.split(r"((?:^  .*\n?)+)", comment, flags=re.M)
    parts[::2] = [IDENTIFIER.sub(lambda m: f"`{m[1]}`" if m[1] else m[0], p) for p in parts[::2]]
    parts[1::2] = ["```\n" + re.sub(r"(?m)^  ", "", p).rstrip() + "\n```" for p in parts[1::2]]
    return "\n\n".join(part.strip() for part in parts if part.strip())


def title_of(code: str) -> str:
    names = FUNCTION.findall(code) or ["".join(groups) for groups in TYPE.findall(code)]
    constants = re.findall(r"\bRMC_\w+", re.sub(r"/\*.*?\*/", "", code, flags=re.S))
    return ", ".join(f"`{name}`" for name in names or constants[:1]) + (
        " and others" if not names and code.startswith("enum {\n") else ""
    )


def render_entry(entry: Entry) -> str:
    section = re.match(r"-+ (.*?) -+(.*)", entry.comment, re.S)
    heading = f"## {section[1]}" if section else ""
    comment = mark_up(section[2] if section else entry.comment)
    title = title_of(entry.code)
    if not title:
        return "\n\n".join(filter(None, [heading, comment]))
    code = re.sub(r" +\\\n", " \\\\\n", entry.code)
    return "\n\n".join(filter(None, [heading, f"### {title}", f"```c\n{code}```", comment]))


def render(header: Header) -> str:
    parts = [f"# rmcast/{header.name}.h", mark_up(header.introduction)]
    return "\n\n".join(filter(None, parts + [render_entry(e) for e in header.entries])) + "\n"


def render_index(headers: list[Header]) -> str:
    overview = next(header for header in headers if header.name == "rmcast")
    rows = [
        f"| [{h.name}.h]({h.name}.md) | {mark_up(h.summary)} "
        f"| {' '.join(f'`{f}`' for f in h.functions)} |\n"
        for h in headers
        if h is not overview
    ]
    return (
        f"# API reference\n\n{mark_up(overview.introduction)}\n\n"
        "`<rmcast/rmcast.h>` includes all of these. Each call also has a man page.\n\n"
        "| header | about | calls |\n|---|---|---|\n" + "".join(rows)
    )


def main() -> int:
    headers = read_headers()
    wanted = {FOLDER / f"{h.name}.md": NOTICE + render(h) for h in headers if h.name != "rmcast"}
    wanted[FOLDER / "README.md"] = NOTICE + render_index(headers)
    present = {path: path.read_text() for path in FOLDER.glob("*")}
    if sys.argv[1:] == ["--check"]:
        stale = sorted(p.name for p in present | wanted if present.get(p) != wanted.get(p))
        if stale:
            print(f"docs/api does not follow the headers ({', '.join(stale)}); run: ./dev docs")
        return 1 if stale else 0
    for path in present.keys() - wanted.keys():
        path.unlink()
    for path, text in wanted.items():
        write_if_changed(path, text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
