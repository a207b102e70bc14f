"""What a node does the same way with and without asyncio. No call here waits."""

import atexit
import json
import os
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, TypeVar

from ._callbacks import LOG_LEVELS, LOGGER, Callbacks
from ._native import ffi, lib
from .errors import check, error_for
from .values import (
    Data,
    Event,
    Member,
    Name,
    c_name,
    c_text,
    event_of,
    milliseconds,
    name_of,
    text_of,
)

if TYPE_CHECKING:
    from ._channel import BaseChannel

T = TypeVar("T")

# How long a close waits for receivers when an exception or the interpreter's exit causes it.
HASTY_CLOSE = 1.0


def new_options(kind: str) -> Any:
    options = ffi.new(f"rmc_{kind}_opts_t *")
    getattr(lib, f"rmc_{kind}_opts_init")(options, ffi.sizeof(options[0]))
    return options


def settle(future: "Future[T]", value: T, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


class BaseNode:
    def __init__(
        self,
        job: str | None = None,
        *,
        rank: int | None = None,
        size: int | None = None,
        config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
        key: bytes | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        """Joins a job. What is left out comes from RMCAST_* and the config. `config` is a file, or
        settings in the file's format. Without `on_event`, a loss is raised as LossError."""
        if key is not None and len(key) != lib.RMC_KEY_SIZE:
            raise ValueError(f"a key has {lib.RMC_KEY_SIZE} bytes, not {len(key)}")
        self._lock = threading.RLock()
        self._callbacks = Callbacks(self._on_failure)
        self._channels: dict[Any, BaseChannel] = {}
        self._served: dict[int, Any] = {}
        self._closing: Future[None] | None = None
        self._on_event = on_event
        self._pid = os.getpid()

        texts = {"job": c_text(job)}
        if isinstance(config, Mapping):
            texts["config_json"] = c_text(json.dumps(dict(config), default=os.fspath))
        elif config is not None:
            texts["config_file"] = c_text(os.fsencode(config))
        options = new_options("node")
        for field, text in texts.items():
            setattr(options, field, text)
        options.rank = options.rank if rank is None else rank
        options.size = size or 0
        options.key = key_bytes = ffi.NULL if key is None else ffi.from_buffer("uint8_t[]", key)
        options.on_event, options.on_log = lib.on_event, lib.on_log
        options.log_level = max(0, sum(map(LOGGER.isEnabledFor, LOG_LEVELS)) - 1)
        options.arg = self._callbacks.add(self._take_event)
        options.error = error = ffi.new("rmc_error_t *")

        out = ffi.new("rmc_node_t **")
        code = lib.rmc_node_create(options, out)
        del key_bytes
        if code != 0:
            raise error_for(code, text_of(error.text))
        self._pointer = out[0]
        self._fd: int = lib.rmc_node_fd(self._pointer)
        self.job = text_of(lib.rmc_node_name(self._pointer).job)
        atexit.register(self._close_at_exit)
        self._start()

    def _start(self) -> None:
        raise NotImplementedError

    def _on_failure(self, failure: BaseException) -> None:
        """A callback has raised this."""
        raise NotImplementedError

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        with self._lock:
            if not self._pointer:
                raise error_for(lib.RMC_ECLOSED)
            return function(self._pointer, *arguments)

    @property
    def name(self) -> Name:
        return name_of(self._call(lib.rmc_node_name), self.job)

    @property
    def rank(self) -> int | None:
        return self.name.rank

    @property
    def size(self) -> int:
        return int(self._call(lib.rmc_node_size))

    def members(self) -> list[Member]:
        """This node, and then the others in the order of joining."""
        size = ffi.sizeof("rmc_member_t")
        members = ffi.new("rmc_member_t[]", 0)
        list_members = lib.rmc_node_members_sized
        while (count := self._call(list_members, members, len(members), size)) > len(members):
            members = ffi.new("rmc_member_t[]", count)
        return [
            Member(name_of(each.name, self.job), text_of(each.host), text_of(each.address),
                   each.reachable)
            for each in members[0:count]
        ]

    def snapshot(self, peers: bool = False) -> dict[str, Any]:
        """The node's counters."""
        snapshot, text = ffi.new("rmc_snapshot_t **"), ffi.new("char **")
        check(self._call(lib.rmc_node_snapshot, lib.RMC_SNAPSHOT_PEERS * peers, snapshot))
        check(lib.rmc_snapshot_to_json(ffi.gc(snapshot[0], lib.rmc_snapshot_free), text))
        return dict(json.loads(text_of(ffi.gc(text[0], lib.free))))

    def take_result(self) -> None:
        """Raises what a drain of the messages whose fate is known would, on any channel. Later
        drains and closes do not count those messages again."""
        check(self._call(lib.rmc_node_take_result))

    def _send_direct_now(self, to: Name | int, data: Data, tag: int, wait_ms: int) -> bool | None:
        view = ffi.from_buffer(data)
        code = self._call(lib.rmc_send_direct, c_name(to), tag, view, len(view), wait_ms)
        return None if code == lib.RMC_EAGAIN else check(code) == 0

    def _take_event(self, raw: Any) -> None:
        # The channels that carry direct messages to other nodes have no objects of their own.
        direct = self._channels[lib.rmc_channel_direct(self._pointer)]
        channel = self._channels.get(raw.channel, direct) if raw.channel else None
        event = event_of(raw, channel, self.job)
        if channel is not None:
            channel._take_event(event)
        elif self._on_event is not None:
            self._on_event(event)

    def _begin(self, start: Callable[[Any, Any], int],
               on_done: Callable[[int], int] = int) -> "Future[None]":
        """Makes a _notify call. `on_done` may change its status."""
        future: Future[None] = Future()

        def done(status: int) -> None:
            status = on_done(status)
            settle(future, None, error_for(status) if status else None)

        with self._lock:
            handle = self._callbacks.add(done, once=True)
            if (code := start(lib.on_done, handle)) != 0:
                self._callbacks.remove(handle)
                raise error_for(code)
        return future

    def _forget(self, status: int) -> int:
        for channel in list(self._channels.values()):
            status = channel._forget(status)
        self._pointer = ffi.NULL
        self._callbacks.clear()
        atexit.unregister(self._close_at_exit)
        return status

    def _begin_close(self, timeout: float | None) -> "Future[None] | None":
        """None: there is nothing left to close, at least for this process."""
        if self._pid != os.getpid():
            return None
        with self._lock:
            if self._pointer and self._closing is None:
                self._closing = self._begin(
                    lambda *done: self._call(lib.rmc_node_close_notify, *done,
                                             milliseconds(timeout)),
                    self._forget,
                )
                self._closing.set_running_or_notify_cancel()
            return self._closing if self._pointer else None

    def _close_at_exit(self) -> None:
        if self._pid != os.getpid():
            return
        with self._lock:
            # A close that has begun goes on by itself, and this one is refused.
            code = lib.rmc_node_close(self._pointer, milliseconds(HASTY_CLOSE))
            if self._closing is None and self._forget(code) != 0:
                LOGGER.error("a node was left open until the exit: %s", error_for(code))
