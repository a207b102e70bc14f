"""Python objects as DSS buffers, which are CBOR sequences."""

import io
import sys
from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

import cbor2

_RECORD, _TIME, _BUFFER = 27, 1001, 63
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)

# RFC 8746: the tag of each array type, big-endian. Bit 2 means little-endian.
_ARRAY_TAGS = {"B": 64, "H": 65, "I": 66, "L": 67, "Q": 67, "b": 72, "h": 73, "i": 74, "l": 75,
               "q": 75, "f": 81, "d": 82}
_ARRAY_TYPES = {tag: code for code, tag in _ARRAY_TAGS.items()}
_LITTLE_ENDIAN = 4
_NATIVE_ORDER = _LITTLE_ENDIAN if sys.byteorder == "little" else 0


@dataclass(frozen=True)
class Name:
    """A node. A guest's `rank` is None, and `incarnation` is new each time a node starts."""

    job: str
    rank: int | None
    incarnation: bytes = bytes(16)

    def __str__(self) -> str:
        return f"guest {self.incarnation[:4].hex()}" if self.rank is None else f"rank {self.rank}"


@dataclass(frozen=True)
class KeyValue:
    """rmc_keyval_t. `type` is the name of a DSS type, such as "int32"."""

    key: str
    type: str
    value: Any


@dataclass(frozen=True)
class Record:
    """A value of a type that a C program has registered."""

    type: str
    fields: list[Any]


_NO_RANK = 2**32 - 1


def _encode(encoder: cbor2.CBOREncoder, value: object) -> None:
    if isinstance(value, Name):
        rank = _NO_RANK if value.rank is None else value.rank
        value = Record("rmc.name", [value.job, rank, value.incarnation])
    elif isinstance(value, KeyValue):
        value = Record("rmc.keyval", [value.key, value.type, value.value])
    if isinstance(value, Record):
        encoder.encode(cbor2.CBORTag(_RECORD, [value.type, *value.fields]))
    elif isinstance(value, array) and value.typecode in _ARRAY_TAGS:
        order = _NATIVE_ORDER if value.itemsize > 1 else 0
        encoder.encode(cbor2.CBORTag(_ARRAY_TAGS[value.typecode] + order, value.tobytes()))
    else:
        raise TypeError(f"cannot pack a value of type {type(value).__name__}")


def _record(name: str, fields: list[Any]) -> object:
    if name == "rmc.name" and len(fields) == 3:
        return Name(fields[0], None if fields[1] == _NO_RANK else fields[1], fields[2])
    if name == "rmc.keyval" and len(fields) == 3:
        return KeyValue(*fields)
    return Record(name, fields)


def _decode(_: object, tag: cbor2.CBORTag) -> object:
    number, value = tag.tag, tag.value
    if number == _RECORD and isinstance(value, list) and value and isinstance(value[0], str):
        return _record(value[0], value[1:])
    if number == _TIME and isinstance(value, Mapping) and set(value) == {1, -9}:
        try:
            return _EPOCH + timedelta(seconds=value[1], microseconds=value[-9] // 1000)
        except OverflowError:
            return tag
    if number == _BUFFER and isinstance(value, bytes):
        return unpack(value)
    code = _ARRAY_TYPES.get(number & ~_LITTLE_ENDIAN)
    if code is None or not isinstance(value, bytes):
        return tag
    items = array(code, value)
    if number & _LITTLE_ENDIAN != _NATIVE_ORDER:
        items.byteswap()
    return items


def pack(*values: object) -> bytes:
    """One item for each value. A datetime needs a time zone."""
    return b"".join([cbor2.dumps(value, default=_encode) for value in values])


def unpack(data: bytes) -> list[Any]:
    """The buffer's items. ValueError: the bytes are not a CBOR sequence."""
    stream = io.BytesIO(data)
    items = []
    try:
        while stream.tell() < len(data):
            items.append(cbor2.load(stream, tag_hook=_decode))
    except (cbor2.CBORDecodeError, EOFError, RecursionError, MemoryError) as error:
        raise ValueError(f"item {len(items)} is not well-formed DSS: {error}") from error
    return items
