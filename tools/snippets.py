#!/usr/bin/env python3
"""Puts each block of C or Python in the manual into a file under FOLDER, for the tests to compile.

A whole program becomes NAME.c. A fragment becomes NAME.inc, which a test in tests/docs includes.
Each block of Python is a whole program, NAME.py, for two ranks.

usage: snippets.py FOLDER
"""

import sys
from pathlib import Path

import manual


def main() -> None:
    folder = Path(sys.argv[1])
    stale = set(folder.glob("*/*"))
    for block in (block for page in manual.pages() for block in manual.blocks(page)):
        if block.language == "c":
            path = folder / f"{block.name}.{'c' if block.is_program else 'inc'}"
            manual.write_if_changed(path, f"/* From {block.page.name}. */\n{block.code}")
            stale.discard(path)
        elif block.language == "python":
            manual.write_if_changed(path := folder / f"{block.name}.py", block.code)
            stale.discard(path)
    for path in stale:
        path.unlink()


if __name__ == "__main__":
    main()
