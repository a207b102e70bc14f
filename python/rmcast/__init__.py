"""Reliable multicast and messaging for cluster runtimes.

    with rmcast.Node() as node:
        channel = node.open("news")
        channel.wait(1, timeout=10)
        channel.send(b"hello")

Times are in seconds, and None has no limit. rmcast.aio has the same calls for asyncio.
"""

from ._native import ffi, lib
from .blocking import Channel, Node
from .dss import KeyValue, Record, pack, unpack
from .errors import (
    CancelledError,
    ClosedError,
    ConfigError,
    Error,
    LossError,
    NoQuorumError,
    NoReceiversError,
    PartialError,
    PeerError,
    TimedOutError,
)
from .values import (
    ANY_TAG,
    Answer,
    Event,
    EventKind,
    Member,
    Message,
    Name,
    Request,
    Transfer,
    View,
)

__version__: str = ffi.string(lib.rmc_version()).decode()
__all__ = [
    "ANY_TAG", "Answer", "CancelledError", "Channel", "ClosedError", "ConfigError", "Error",
    "Event", "EventKind", "KeyValue", "LossError", "Member", "Message", "Name", "NoQuorumError",
    "NoReceiversError", "Node", "PartialError", "PeerError", "Record", "Request", "TimedOutError",
    "Transfer", "View", "pack", "unpack",
]
