"""What the library tells a program, copied out of its structs."""

import enum
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ._native import ffi, lib
from .dss import Name as Name
from .dss import unpack

if TYPE_CHECKING:
    from ._channel import BaseChannel

ANY_TAG: int = lib.RMC_TAG_WILDCARD
DEFAULT_TAG: int = lib.RMC_TAG_FIRST

Data = bytes | bytearray | memoryview


def text_of(chars: Any) -> str:
    return str(ffi.string(chars).decode(errors="backslashreplace")) if chars != ffi.NULL else ""


def c_text(text: str | bytes | None) -> Any:
    if text is None:
        return ffi.NULL
    encoded = text if isinstance(text, bytes) else text.encode()
    if b"\0" in encoded:
        raise ValueError(f"{text!r} contains a NUL")
    return ffi.new("char[]", encoded)


def bytes_at(data: Any, size: int) -> bytes:
    return bytes(ffi.buffer(data, size)[:])


def name_of(name: Any, job: str) -> Name:
    rank = None if name.rank == lib.RMC_RANK_NONE else name.rank
    return Name(job, rank, bytes_at(name.incarnation.bytes, 16))


def c_name(name: Name | int | None) -> Any:
    """An int is whichever node holds that rank."""
    if name is None:
        return ffi.NULL
    if isinstance(name, int):
        return ffi.new("rmc_name_t *", {"rank": name})
    rank = lib.RMC_RANK_NONE if name.rank is None else name.rank
    return ffi.new("rmc_name_t *", {"rank": rank, "incarnation": [list(name.incarnation)]})


def milliseconds(timeout: float | None) -> int:
    if timeout is None or timeout * 1000 >= 2**31 - 1:
        return int(lib.RMC_FOREVER)
    return max(0, -int(-timeout * 1000 // 1))


class Message(NamedTuple):
    """`data` is the payload. The other fields are worked out from `head` when they are read."""

    channel: "BaseChannel"
    data: bytes
    head: bytes  # an rmc_message_t

    @property
    def _struct(self) -> Any:
        return ffi.from_buffer("rmc_message_t *", self.head)

    @property
    def tag(self) -> int:
        return int(self._struct.tag)

    @property
    def seq(self) -> int:
        return int(self._struct.seq)

    @property
    def sender(self) -> Name:
        return name_of(self._struct.sender, self.channel.node.job)

    @property
    def replayed(self) -> bool:
        return bool(self._struct.flags & lib.RMC_MESSAGE_REPLAYED)

    @property
    def objects(self) -> list[Any]:
        """The payload as a DSS buffer."""
        return unpack(self.data)

    def __repr__(self) -> str:
        return f"<Message {self.seq} of {self.sender}, tag {self.tag}, {len(self.data)} bytes>"


class EventKind(enum.IntEnum):
    READY = lib.RMC_EVENT_READY
    WRITABLE = lib.RMC_EVENT_WRITABLE
    RECEIVERS = lib.RMC_EVENT_RECEIVERS
    JOINED = lib.RMC_EVENT_JOINED
    LEFT = lib.RMC_EVENT_LEFT
    FAILED = lib.RMC_EVENT_FAILED
    UNREACHABLE = lib.RMC_EVENT_UNREACHABLE
    REACHABLE = lib.RMC_EVENT_REACHABLE
    STALLED = lib.RMC_EVENT_STALLED
    LOSS = lib.RMC_EVENT_LOSS
    UNDELIVERED = lib.RMC_EVENT_UNDELIVERED
    EVICTED = lib.RMC_EVENT_EVICTED
    NETWORK = lib.RMC_EVENT_NETWORK
    ROUTE = lib.RMC_EVENT_ROUTE
    ERROR = lib.RMC_EVENT_ERROR
    VIEW = lib.RMC_EVENT_VIEW
    QUORUM = lib.RMC_EVENT_QUORUM
    RESIZED = lib.RMC_EVENT_RESIZED


@dataclass(frozen=True)
class Event:
    """The fields of rmc_event_t. `last_seq` is None for a range with no known end."""

    kind: EventKind
    text: str
    status: int
    channel: "BaseChannel | None"
    peer: Name | None
    host: str
    first_seq: int
    last_seq: int | None
    tag: int
    receivers: int
    view: int


def event_of(event: Any, channel: "BaseChannel | None", job: str) -> Event:
    return Event(
        EventKind(event.kind), text_of(event.text), event.status, channel,
        name_of(event.peer, job) if event.peer.job else None, text_of(event.host), event.first_seq,
        None if event.last_seq == lib.RMC_SEQ_OPEN else event.last_seq, event.tag, event.receivers,
        event.view,
    )


@dataclass(frozen=True)
class Member:
    name: Name
    host: str
    address: str
    reachable: bool


@dataclass(frozen=True)
class View:
    """An agreed channel's members, in the order of joining, and the program's leader."""

    number: int
    members: list[Name]
    leader: Name
    term: int


@dataclass(frozen=True)
class _Payload:
    data: bytes

    @cached_property
    def objects(self) -> list[Any]:
        """The payload as a DSS buffer."""
        return unpack(self.data)


@dataclass(frozen=True)
class Answer(_Payload):
    """What one node gave. `status` is 0, or the RMC_E* code for why it gave nothing."""

    peer: Name
    status: int


@dataclass(frozen=True)
class Request(_Payload):
    sender: Name
    tag: int


@dataclass(frozen=True)
class Transfer:
    """A file or directory that has arrived, or has failed to with `status` and `cause`."""

    sender: Name
    name: str
    size: int
    status: int
    cause: str
