#!/usr/bin/python3
"""One rank of a race between the Python package and pyzmq. compare.py starts it through hosts.sh.

Rank 0 sends messages one call at a time, and rank 1 takes each as bytes.
"""
import argparse
import asyncio
import json
import os
import time
from collections.abc import Callable

BATCH = 1000


def race(rank: int, size: int, seconds: float, send: Callable[[bytes], object],
         receive_round: Callable[[], None]) -> None:
    """An empty message ends a round, and is echoed. The first round only warms up."""
    payload, elapsed, count = bytes(size), 0.0, 0
    for duration in 0.05, seconds:
        start, count = time.perf_counter(), 0
        while rank == 0 and time.perf_counter() < start + duration:
            for _ in range(BATCH):
                send(payload)
            count += BATCH
        if rank == 1:
            receive_round()
        send(b"")
        if rank == 0:
            receive_round()
        elapsed = time.perf_counter() - start
    if rank == 0:
        print(json.dumps({"messages_per_s": count / elapsed}))


def with_rmcast(rank: int, size: int, seconds: float) -> None:
    import rmcast

    def receive_round() -> None:
        while channel.recv().data:
            pass

    with rmcast.Node() as node:
        channel = node.open("race")
        channel.wait(1)
        race(rank, size, seconds, channel.send, receive_round)


async def with_asyncio(rank: int, size: int, seconds: float) -> None:
    from rmcast import aio

    async with aio.Node() as node:
        channel, payload, count = node.open("race"), bytes(size), 0
        await channel.wait(1)
        start = time.perf_counter()
        while rank == 0 and time.perf_counter() < start + seconds:
            for _ in range(BATCH):
                await channel.send(payload)
            count += BATCH
        while rank == 1 and (await channel.recv()).data:
            pass
        await channel.send(b"")
        if rank == 0:
            await channel.recv()
            print(json.dumps({"messages_per_s": count / (time.perf_counter() - start)}))


def with_pyzmq(rank: int, size: int, seconds: float) -> None:
    import zmq

    def receive_round() -> None:
        while socket.recv():
            pass

    endpoint = "ipc://@race" if os.environ.get("ONE_HOST") else "tcp://10.77.0.1:7403"
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        (socket.bind if rank == 0 else socket.connect)(endpoint)
        race(rank, size, seconds, socket.send, receive_round)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, choices=[2])
    parser.add_argument("library", choices=["rmcast", "asyncio", "pyzmq"])
    parser.add_argument("size", type=int)
    parser.add_argument("seconds", type=float)
    options = parser.parse_args()
    arguments = int(os.environ["RMCAST_RANK"]), options.size, options.seconds
    if options.library == "asyncio":
        asyncio.run(with_asyncio(*arguments))
    else:
        (with_rmcast if options.library == "rmcast" else with_pyzmq)(*arguments)


if __name__ == "__main__":
    main()
