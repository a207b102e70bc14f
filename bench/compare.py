#!/usr/bin/env python3
"""Race rmcast against the libraries that are installed, and against a bare ring or bare UDP."""
import itertools
from collections.abc import Iterator
from pathlib import Path

import harness
import report

PLACES: dict[str, dict[str, str]] = {
    "host": {"ONE_HOST": "1"},
    "net": {},
    "wire": {"SPLIT": "1"},
    "1% loss": {"SPLIT": "1", "LOSS": "10"},
    "5% loss": {"SPLIT": "1", "LOSS": "50"},
    "no multicast": {"NO_MULTICAST": "1"},
}
SIZES = {32: "32 B", 1024: "1 KiB", 65536: "64 KiB", 1000000: "1 MB"}
LIBRARIES = {"aeron": "Aeron", "zenoh": "Zenoh", "zeromq": "ZeroMQ", "mpi": "Open MPI"}

RACES = [
    *itertools.product(["host"], [2, 4], ["rate"], SIZES),
    *itertools.product(["net"], [4, 8], ["rate"], SIZES),
    *itertools.product(["wire"], [4], ["rate"], [32, 1024]),
    *itertools.product(["1% loss", "5% loss"], [4], ["rate"], [1024]),
    *itertools.product(["no multicast"], [8], ["rate"], [32, 1024, 1000000]),
    *itertools.product(["net"], [16], ["all"], [32, 1024]),
    ("host", 2, "ping", 32),
    ("net", 4, "ping", 32),
]
SUFFIXES = {"rate": "", "ping": ", round trip", "all": ", all to all"}

AERON = {
    "AERON_CLIENT_PRE_TOUCH_MAPPED_MEMORY": "true",
    "AERON_TERM_BUFFER_SPARSE_FILE": "false",
    "AERON_TERM_BUFFER_LENGTH": "8m",
    "AERON_IPC_TERM_BUFFER_LENGTH": "8m",
    "AERON_MTU_LENGTH": "1472",
    "AERON_IPC_MTU_LENGTH": "65504",
    "AERON_SOCKET_SO_RCVBUF": "4m",
    "AERON_SOCKET_SO_SNDBUF": "4m",
    "AERON_RCV_INITIAL_WINDOW_LENGTH": "2m",
    "AERON_SENDER_IO_VECTOR_CAPACITY": "16",
    "AERON_RECEIVER_IO_VECTOR_CAPACITY": "16",
    "AERON_NETWORK_PUBLICATION_MAX_MESSAGES_PER_SEND": "16",
}

AERON_LOSSY = {
    **AERON,
    "AERON_NAK_MULTICAST_MAX_BACKOFF": "100us",
    "AERON_RETRANSMIT_UNICAST_LINGER": "1ms",
}

# Each rank has three terms for each of the others. With the default timers the ranks stall.
AERON_ALL_TO_ALL = {
    **AERON,
    "AERON_CLIENT_PRE_TOUCH_MAPPED_MEMORY": "false",
    "AERON_TERM_BUFFER_SPARSE_FILE": "true",
    "AERON_TERM_BUFFER_LENGTH": "4m",
    "AERON_NAK_MULTICAST_MAX_BACKOFF": "100us",
    "AERON_RCV_STATUS_MESSAGE_TIMEOUT": "20ms",
}


def tunings(name: str, place: str, work: str, size: int) -> list[dict[str, str]]:
    """The settings to try. The list is empty for a contender that cannot take part."""
    if "LOSS" in PLACES[place] and name != "rmcast":  # only UDP is dropped
        return [AERON, AERON_LOSSY] if name == "aeron" else []
    if "NO_MULTICAST" in PLACES[place] and name in ("aeron", "bare_udp"):
        return []
    if name in ("zenoh", "zeromq"):
        return [{"YIELD": "1"}]  # their own threads need the processors
    if name != "aeron":
        return [{}]
    if work == "all":
        return [{**AERON_ALL_TO_ALL, "AERON_MTU_LENGTH": mtu} for mtu in ("1472", "65504")]
    if place != "host":
        return [AERON, {**AERON, "AERON_MTU_LENGTH": "65504"}]
    # A message may fill an eighth of a term at most.
    return [AERON] + [{**AERON, "AERON_IPC_TERM_BUFFER_LENGTH": "1m"}] * (size <= 65536)


def cases(folder: Path, seconds: float) -> Iterator[harness.Case]:
    installed = {name: title for name, title in LIBRARIES.items() if (folder / name).exists()}
    for place, ranks, work, size in RACES:
        row = f"{place}, {ranks} ranks, {SIZES[size]}{SUFFIXES[work]}"
        columns: list[tuple[str, str, dict[str, str]]] = []
        if place == "host":
            columns += [("rmcast", "rmcast", {}), ("bare_ring", "limit", {})]
        else:
            columns += [("rmcast", "rmcast", {"SEALED": "1"}), ("rmcast", "unsealed", {})]
            columns += [("bare_udp", "limit", {})] * (work != "all")
        columns += [(name, title, {}) for name, title in installed.items()]
        for name, title, settings in columns:
            for tuning in tunings(name, place, work, size):
                yield harness.Case(row, title, folder / name, [work, str(size), str(seconds)],
                                   "p50_us" if work == "ping" else "messages_per_s", ranks,
                                   {**PLACES[place], **settings, **tuning})


def python_cases(build: Path, seconds: float) -> Iterator[harness.Case]:
    program = Path(__file__).with_name("python_rate.py")
    columns = {"rmcast": "rmcast", "asyncio": "rmcast.aio", "pyzmq": "pyzmq"}
    for place, size, library in itertools.product(["host", "net"], [32, 1024, 65536], columns):
        environment = {**PLACES[place], "SEALED": "1", "PYTHONPATH": str(build / "python")}
        yield harness.Case(f"Python, {place}, {SIZES[size]}", columns[library], program,
                           [library, str(size), str(seconds)], "messages_per_s", 2, environment)


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    folder = options.build / "bench" / "peers"
    chosen = [*cases(folder, options.seconds), *python_cases(options.build, options.seconds)]
    print(report.table(harness.measure(chosen, options)))


if __name__ == "__main__":
    main()
