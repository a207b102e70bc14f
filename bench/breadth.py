#!/usr/bin/env python3
"""Measure every way to send, receive and drive a node, on every transport."""
import itertools
from collections.abc import Iterator
from pathlib import Path

import harness
import report

TRANSPORTS: dict[str, dict[str, str]] = {
    "shm": {"ONE_HOST": "1"},
    "udp": {},
    "sealed": {"SEALED": "1"},
    "fabric": {"CONFIG": '"transports": ["fabric"], "fabric": {"provider": "tcp"}'},
}
SENDS = ["bytes", "iovec", "dss", "reserve", "notify", "direct", "put", "get"]
RECEIVES = ["callback", "once", "blocking"]
DRIVES = ["poll", "wait", "libevent", "thread"]
SIZES = [1, 7, 33, 65, 255, 1024, 1441, 4097, 65536, 1000000, 2000000, 2200000, 16000000, 256000000]


def ways(crossed: bool) -> Iterator[str]:
    """Each way beside the plain path, which is the first of each list, or every combination."""
    for send, receive, drive in itertools.product(SENDS, RECEIVES, DRIVES):
        changes = ([f"--send {send}"] * (send != SENDS[0])
                   + [f"--receive {receive}"] * (receive != RECEIVES[0])
                   + [f"--drive {drive}"] * (drive != DRIVES[0]))
        receives = send not in ("put", "get") or receive == RECEIVES[0]
        if len(changes) <= 1 or (crossed and receives):
            yield " ".join(["rate", *changes])


def rows(crossed: bool) -> Iterator[tuple[str, str]]:
    """The arguments for rmcast_bench, and the figure to take."""
    rates = [*ways(crossed), *["rate --receive blocking --drive thread"] * (not crossed),
             "rate --drive thread --threads 4", "rate --size 0", "rate --channels 1000",
             "rate --channels 1000 --spread",
             *(f"{work} --ranks 4" for work in ("rate", "fanin", "all"))]
    yield from ((row, "messages_per_s") for row in rates)
    yield from ((f"rate --size {size}", "mb_per_s") for size in SIZES)
    yield "rate --size 0 --up-to 100000", "mb_per_s"
    yield from ((f"rate --size 65536 --send {send}", "mb_per_s") for send in ("put", "get"))
    yield from ((f"ping --drive {drive}", "p50_us") for drive in DRIVES)
    yield "ping --drive libevent --pause 0.001", "p50_us"
    yield "paced --drive libevent --rate 10000", "p99_us"
    yield "paced --drive libevent --rate 1000", "cpu_us"
    yield "create", "p50_us"


def cases(build: Path, seconds: float, crossed: bool) -> Iterator[harness.Case]:
    program = build / "bench" / "rmcast_bench"
    timing = ["--seconds", str(seconds), "--warm", str(seconds / 3)]
    for name, environment in TRANSPORTS.items():
        if name == "fabric" and not (build / "librmcast-fabric.so.1").exists():
            continue
        for row, figure in rows(crossed):
            yield harness.Case(row, name, program, row.split() + timing, figure,
                               4 if "--ranks 4" in row else 2, environment)
        config = ", ".join(filter(None, [environment.get("CONFIG"), '"spin": 0']))
        yield harness.Case("ping --drive libevent, with spin 0", name, program,
                           ["ping", "--drive", "libevent", *timing], "p50_us", 2,
                           {**environment, "CONFIG": config})
        for row in ("bare_ping", "bare_ping --pause 0.001") * (name in ("shm", "udp")):
            yield harness.Case(row, name, program.with_name("bare_ping"), row.split()[1:],
                               "p50_us", 2, environment)


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--crossed", action="store_true", help="combine the ways in every way")
    options = parser.parse_args()
    chosen = list(cases(options.build, options.seconds, options.crossed))
    print(report.table(harness.measure(chosen, options)))


if __name__ == "__main__":
    main()
