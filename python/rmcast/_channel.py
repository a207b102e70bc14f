"""What a channel does the same way with and without asyncio. No call here waits for long."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _native
from ._native import ffi, lib
from ._node import BaseNode, new_options, settle
from .dss import pack, unpack
from .errors import LossError, check, error_for
from .values import (
    ANY_TAG,
    Data,
    Event,
    EventKind,
    Message,
    Name,
    View,
    bytes_at,
    c_name,
    c_text,
    milliseconds,
    name_of,
    text_of,
)

P = ParamSpec("P")
C = TypeVar("C", bound="BaseChannel")

# The module lies in the same file as _native, so that both use one copy of the library.
_NAME, _PATH = "rmcast._fast_path", _native.__file__
_LOADER = ExtensionFileLoader(_NAME, _PATH)
_FastPath = _LOADER.create_module(ModuleSpec(_NAME, _LOADER, origin=_PATH)).FastPath


class BaseChannel:
    def __init__(self, node: BaseNode, pointer: Any) -> None:
        self.node = node
        self.name = text_of(lib.rmc_channel_name(pointer))
        self._pointer = pointer
        self._lock = node._lock
        self._opens = 0
        self._on_event: Callable[[Event], object] | None = None
        self._subscriptions: dict[tuple[int, Name | int | None], Any] = {}
        self._losses: deque[Event] = deque()
        self._unreported = 0  # the status of a drain whose caller had given up
        self._received = ffi.gc(ffi.new("rmc_message_t **"), lambda at: lib.rmc_message_free(at[0]))
        self._fast = _FastPath(int(ffi.cast("uintptr_t", pointer)), self._lock.acquire,
                               self._lock.release, Message)
        node._channels[pointer] = self

    def __repr__(self) -> str:
        return f"<Channel {self.name!r}>"

    def _wake(self) -> None:
        """A send or a receive that had to wait may now succeed, or fail."""

    def _call(self, function: Callable[..., int], *arguments: Any) -> int:
        with self._lock:
            return function(self._pointer, *arguments) if self._pointer else int(lib.RMC_ECLOSED)

    def _info(self) -> Any:
        info = ffi.new("rmc_channel_info_t *")
        check(self._call(lib.rmc_channel_query_sized, info, ffi.sizeof(info[0])))
        return info

    @property
    def receivers(self) -> int:
        return int(self._info().receivers)

    @property
    def senders(self) -> int:
        return int(self._info().senders)

    def view(self) -> View:
        """An agreed channel's view, as of the message that was last delivered."""
        view, leader = ffi.new("rmc_view_t *"), ffi.new("rmc_leader_t *")
        with self._lock:
            check(self._call(lib.rmc_channel_view_sized, view, ffi.sizeof(view[0])))
            check(self._call(lib.rmc_channel_leader_sized, leader, ffi.sizeof(leader[0])))
            members = ffi.new("rmc_view_member_t[]", view.total)
            check(self._call(lib.rmc_channel_members, members, view.total))
        job = self.node.job
        return View(view.number, [name_of(each.name, job) for each in members],
                    name_of(leader.name, job), leader.term)

    def subscribe(self, callback: Callable[[Message], object], tag: int = ANY_TAG, *,
                  sender: Name | int | None = None) -> None:
        """Has `callback` run for each message with this tag and sender."""

        with self._lock:
            self._subscriptions[tag, sender] = self._post(
                lambda raw: callback(self._copy(raw)), tag, sender, 0)
            if self._losses:
                self._call(lib.rmc_channel_resume)

    def _post(self, callback: Callable[[Any], object], tag: int, sender: Name | int | None,
              flags: int) -> Any:
        handle = self.node._callbacks.add(callback, once=flags != 0)
        code = self._call(lib.rmc_subscribe_from, tag, c_name(sender), flags, lib.on_message,
                          handle)
        if code != 0:
            self.node._callbacks.remove(handle)
            raise error_for(code)
        return handle

    def cancel(self, tag: int = ANY_TAG, *, sender: Name | int | None = None) -> None:
        """Ends a subscription, or the holding of messages for `recv`."""
        with self._lock:
            check(self._call(lib.rmc_cancel_from, tag, c_name(sender)))
            self.node._callbacks.remove(self._subscriptions.pop((tag, sender), None))

    def _copy(self, raw: Any) -> Message:
        return Message(self, bytes_at(raw.data, raw.size), bytes_at(raw, ffi.sizeof(raw[0])))

    def _send_now(self, data: Data, tag: int, wait_ms: int) -> bool | None:
        """None: there is no room."""
        view = ffi.from_buffer(data)
        code = self._call(lib.rmc_send, tag, view, len(view), wait_ms)
        return None if code == lib.RMC_EAGAIN else check(code) == 0

    def _send_packed_now(self, packed: bytes, tag: int, wait_ms: int) -> bool | None:
        buffer = ffi.new("rmc_buffer_t *")
        lib.rmc_buffer_view(buffer, packed, len(packed))
        code = self._call(lib.rmc_send_buffer, tag, buffer, wait_ms)
        return None if code == lib.RMC_EAGAIN else check(code) == 0

    def _recv_now(self, tag: int, sender: Name | int | None, wait_ms: int) -> Message | None:
        with self._lock:
            code = self._call(lib.rmc_recv, tag, c_name(sender), self._received, wait_ms)
            if code == 0:
                return self._copy(self._received[0])
            self._raise_loss()
        if code != lib.RMC_ETIMEDOUT:
            check(code)
        return None

    def _take_event(self, event: Event) -> None:
        on_event = self._on_event or self.node._on_event
        if event.kind == EventKind.LOSS and on_event is None:
            # So that `recv` raises the loss ahead of the messages that follow it.
            if not self._subscriptions:
                self._call(lib.rmc_channel_pause)
            self._losses.append(event)
        if event.kind in (EventKind.LOSS, EventKind.WRITABLE):
            self._wake()
        if on_event is not None:
            on_event(event)

    def _raise_loss(self) -> None:
        if not self._losses:
            return
        event = self._losses.popleft()
        if not self._losses:
            self._call(lib.rmc_channel_resume)
        raise LossError(event)

    def _forget(self, status: int) -> int:
        """The channel has been closed with this status. Returns the status to report."""
        del self.node._channels[self._pointer]
        self._pointer = ffi.NULL
        self._fast.close()
        for handle in self._subscriptions.values():
            self.node._callbacks.remove(handle)
        self._wake()
        return status or self._unreported


def open_channel(
    node: BaseNode,
    kind: type[BaseChannel],
    name: str | int,
    *,
    send: bool = True,
    receive: bool = True,
    on_event: Callable[[Event], object] | None = None,
    latest: bool | None = None,
    agreed: bool = False,
    save: Callable[[], object] | None = None,
    load: Callable[[Any], object] | None = None,
    self_delivery: bool | None = None,
    observer: bool | None = None,
    replay: bool | None = None,
    expect: Iterable[int] = (),
    log_size: int = 0,
    history_size: int = 0,
    send_queue_size: int = 0,
    stall_after: float = 0,
    evict_after: float = 0,
) -> BaseChannel:
    """Never waits. The options are those of rmc_channel_opts_t, and what is left out comes from the
    config. For an agreed channel, `save` returns the state as an object and `load` takes it."""
    options = new_options("channel")
    flags = dict(self_delivery=self_delivery, observer=observer, replay=replay, latest=latest)
    for field, flag in flags.items():
        setattr(options, field, lib.RMC_UNSET if flag is None else flag)
    options.expect = ranks = ffi.new("uint32_t[]", list(expect))
    options.expect_count = len(ranks)
    options.log_size, options.history_size = log_size, history_size
    options.send_queue_size = send_queue_size
    options.stall_after_ms = milliseconds(stall_after) % 2**32
    options.evict_after_ms = milliseconds(evict_after) % 2**32
    options.error = error = ffi.new("rmc_error_t *")

    out = ffi.new("rmc_channel_t **")
    arguments = c_text(str(name)), lib.RMC_XMIT * send | lib.RMC_RECV * receive, options
    with node._lock:
        if agreed or save or load:
            state = _state_ops(node, save, load)
            code = node._call(lib.rmc_channel_open_agreed_sized, *arguments, state,
                              ffi.sizeof("rmc_state_ops_t"), out)
        else:
            code = node._call(lib.rmc_channel_open, *arguments, out)
        if code != 0:
            raise error_for(code, text_of(error.text))
        channel = node._channels.get(out[0]) or kind(node, out[0])
        channel._opens += 1
        channel._on_event = on_event or channel._on_event
    return channel


def opener(function: Callable[Concatenate[BaseNode, Any, P], Any],
           kind: type[C]) -> Callable[Concatenate[Any, P], C]:
    """Makes open_channel a method that gives channels of this kind."""

    def method(node: BaseNode, /, *args: P.args, **kwargs: P.kwargs) -> C:
        channel: C = function(node, kind, *args, **kwargs)
        return channel

    method.__doc__ = function.__doc__
    return method


def _state_ops(node: BaseNode, save: Callable[[], object] | None,
               load: Callable[[Any], object] | None) -> Any:
    if save is None and load is None:
        return ffi.NULL
    if save is None or load is None:
        raise ValueError("a state needs both save and load")

    def transfer(saving: bool, buffer: Any) -> int:
        assert save is not None and load is not None
        if saving:
            packed, view = pack(save()), ffi.new("rmc_buffer_t *")
            lib.rmc_buffer_view(view, packed, len(packed))
            return int(lib.rmc_buffer_copy_payload(buffer, view))
        size = ffi.new("size_t *")
        items = unpack(bytes_at(lib.rmc_buffer_unread(buffer, size), size[0]))
        load(items[0] if len(items) == 1 else items)
        return 0

    return ffi.new("rmc_state_ops_t *", [lib.on_save, lib.on_load, node._callbacks.add(transfer)])


def sync(channel: BaseChannel, timeout: float | None = None) -> "Future[None]":
    """Waits until this node gets all that is sent from now on."""
    return channel.node._begin(
        lambda *done: channel._call(lib.rmc_channel_sync_notify, *done, milliseconds(timeout)))


def wait(channel: BaseChannel, receivers: int = 1, timeout: float | None = None) -> "Future[None]":
    """Waits until that many nodes will get the next message."""
    return channel.node._begin(lambda *done: channel._call(
        lib.rmc_channel_wait_notify, receivers, *done, milliseconds(timeout)))


def close(channel: BaseChannel, timeout: float | None = None) -> "Future[None]":
    """Drains and closes. Raises as a drain does, and closes all the same."""

    def on_done(status: int) -> int:
        channel._opens -= 1
        return channel._forget(status) if channel._opens == 0 else status

    if not channel._pointer:
        future: Future[None] = Future()
        future.set_result(None)
        return future
    return channel.node._begin(
        lambda *done: channel._call(lib.rmc_channel_close_notify, *done, milliseconds(timeout)),
        on_done)


def drain(channel: BaseChannel) -> "Future[None]":
    future: Future[None] = Future()

    def done(completion: Any) -> None:
        status, channel._unreported = completion.status or channel._unreported, 0
        if future.cancelled():
            channel._unreported = status
        error = error_for(status) if status else None
        if error is not None:
            error.missed = [name_of(completion.missed[i], channel.node.job)
                            for i in range(completion.missed_count)]
        settle(future, None, error)

    with channel._lock:
        handle = channel.node._callbacks.add(done, once=True)
        if (code := channel._call(lib.rmc_channel_drain_notify, lib.on_completion, handle)) != 0:
            channel.node._callbacks.remove(handle)
            raise error_for(code)
    return future
