#!/usr/bin/env python3
"""Makes the man pages from the command's help, the headers and docs/.

usage: man.py FOLDER VERSION LOWDOWN RMCAST...
"""

import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from os import environ
from pathlib import Path

import api
import manual

# The other topics are rmcast-TOPIC(7).
NAMES = {"command-line": ("rmcast", 1), "configuration": ("rmcast.json", 5)}
VOLUMES = {1: "Commands", 3: "Library Calls", 5: "File Formats", 7: "Manual"}


@dataclass
class Page:
    name: str
    section: int
    summary: str
    body: str  # Markdown, whose "##" headings become sections


def name_of(topic: str) -> tuple[str, int]:
    return NAMES.get(topic, (f"rmcast-{topic}", 7))


def replace_link(link: re.Match[str]) -> str:
    text, target = link.groups()
    if target.startswith("api/"):
        return f"{text} (**rmcast**(3))"
    topic = re.fullmatch(r"([\w-]+)\.md(#.*)?", target)
    return "{} (**{}**({}))".format(text, *name_of(topic[1])) if topic else text


def topic_page(path: Path) -> Page:
    title, body = path.read_text().split("\n", 1)
    body = re.sub(r"\[([^\]]+)\]\(((?!http)[^)\s]+)\)", replace_link, body)
    return Page(*name_of(path.stem), title.removeprefix("# "), f"## Description\n{body}")


def escape(text: str) -> str:
    return re.sub(r"([*_<>\[\]\\`])", r"\\\1", text)


def command_page(name: str, summary: str, text: str) -> Page:
    parts = re.fullmatch(r"usage: (.*?)\n\n(.*)Examples:\n(.*)Options:\n(.*)", text, re.S)
    if parts is None:
        sys.exit(f"the help of 'rmcast {name}' needs a usage line, examples and options")
    usage, description, examples, options = parts.groups()
    rows = re.findall(r"^  (-\w, --\S+)( [A-Z]+\b)? +(.*)", options, re.M)
    if len(rows) != len(options.splitlines()):
        sys.exit(f"the help of 'rmcast {name}' has an option in an unknown form")
    terms = "".join(f"**{flags}**{value}\n: {escape(what)}\n\n" for flags, value, what in rows)
    body = (
        f"## Synopsis\n\n{escape(usage)}\n\n## Description\n\n{escape(description)}\n"
        f"## Options\n\n{terms}## Examples\n\n```\n{examples.rstrip()}\n```\n\n"
        "## See also\n\n**rmcast**(1) has the exit statuses, and **rmcast.json**(5) the config.\n"
    )
    return Page(f"rmcast-{name}", 1, summary, body)


def header_page(header: api.Header, others: list[api.Header]) -> Page:
    body = api.render(header).split("\n", 1)[1]
    synopsis = ("```\n#include <rmcast/rmcast.h>\n```\n\n"
                "Build with `pkg-config --cflags --libs rmcast`.")
    if header.name != "rmcast":
        name, related = f"rmcast-{header.name}", ["rmcast"]
    else:
        name = "rmcast"
        related = [f"rmcast-{other.name}" for other in others if other is not header]
    see = "".join(f"**{page}**(3), " for page in related) + "**rmcast-guide**(7)"
    body = f"## Synopsis\n\n{synopsis}\n\n## Description\n{body}\n## See also\n\n{see}\n"
    return Page(name, 3, header.summary.removeprefix("rmcast: ").rstrip("."), body)


def write(folder: Path, version: str, lowdown: str, page: Page) -> None:
    def promote(heading: re.Match[str]) -> str:
        if heading[1] is None:
            return heading[0]
        return f"# {heading[2].upper()}" if heading[1] == "##" else f"## {heading[2]}"

    body = re.sub(r"(?s:^```.*?^```$)|^(##+) (.*)", promote, page.body, flags=re.M)
    date = time.gmtime(int(environ.get("SOURCE_DATE_EPOCH", time.time())))
    facts = {
        "title": page.name.upper(),
        "section": page.section,
        "date": time.strftime("%Y-%m-%d", date),
        "source": f"rmcast {version}",
        "volume": VOLUMES[page.section],
    }
    options = ["-s", "-tman", "--out-no-smarty", "--parse-no-super", "--parse-no-intraemph"]
    text = subprocess.check_output(
        [lowdown, *options, *(f"-M{key}={value}" for key, value in facts.items())],
        input=f"# NAME\n\n{page.name} - {escape(page.summary)}\n\n{body}",
        text=True,
    )
    # Names must not be hyphenated, and a table's cells are too narrow to be justified.
    text = re.sub(r"^\.TH .*\n", "\\g<0>.ad l\n.nh\n", text, count=1, flags=re.M)
    path = folder / f"man{page.section}/{page.name}.{page.section}"
    manual.write_if_changed(path, ("'\\\" t\n" if "\n.TS\n" in text else "") + text)


def main() -> None:
    folder, version, lowdown, rmcast = Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4:]
    shutil.rmtree(folder, ignore_errors=True)
    headers = api.read_headers()
    pages = [topic_page(path) for path in manual.topics()]
    pages += [header_page(header, headers) for header in headers]
    for name, summary in manual.commands(rmcast).items():
        pages.append(command_page(name, summary, manual.help_text(rmcast, name)))
    overview = next(page for page in pages if (page.name, page.section) == ("rmcast", 1))
    others = ", ".join(f"**{p.name}**({p.section})" for p in pages if p is not overview)
    overview.body += f"\n## See also\n\n{others}\n"
    for page in pages:
        write(folder, version, lowdown, page)
    for header in headers:
        for function in header.functions:
            (folder / f"man3/{function}.3").symlink_to(f"rmcast-{header.name}.3")


if __name__ == "__main__":
    main()
