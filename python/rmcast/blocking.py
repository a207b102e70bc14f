"""Nodes whose calls wait. Callbacks run inside those calls."""

import functools
import math
import select
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _channel, _services
from ._native import lib
from ._node import HASTY_CLOSE, BaseNode
from .dss import pack
from .errors import ClosedError, check, error_for
from .values import ANY_TAG, DEFAULT_TAG, Data, Message, Name, Request

T = TypeVar("T")
P = ParamSpec("P")
Owner = TypeVar("Owner", BaseNode, _channel.BaseChannel)

# A wait polls inside the library for this long, and then sleeps in Python. There it holds no lock,
# and a signal ends the sleep.
_POLL_MS = 1
# Another thread may take the wake-up that was meant for this one, so a sleep ends after this.
_SLEEP_MS = 50


def _waiting(start: "Callable[Concatenate[Owner, P], Future[T]]"
             ) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(start)
    def call(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        node: Node = getattr(owner, "node", owner)
        return node._finish(start(owner, *args, **kwargs))

    return call


class Channel(_channel.BaseChannel):
    node: "Node"

    sync = _waiting(_channel.sync)
    wait = _waiting(_channel.wait)
    close = _waiting(_channel.close)

    def send(self, data: Data, tag: int = DEFAULT_TAG, *, timeout: float | None = None) -> None:
        """Sends to every receiver, waiting while the log is full."""
        if not self._fast.send(data, tag):
            self.node._retry(functools.partial(self._send_now, data, tag), timeout)

    def send_objects(self, *values: object, tag: int = DEFAULT_TAG,
                     timeout: float | None = None) -> None:
        """Sends the values as a DSS buffer."""
        self.node._retry(functools.partial(self._send_packed_now, pack(*values), tag), timeout)

    def recv(self, tag: int = ANY_TAG, *, sender: Name | int | None = None,
             timeout: float | None = None) -> Message:
        """The next message. LossError: some were lost at this point, and later ones still come."""
        message: Message | None = self._fast.receive(self, tag) if sender is None else None
        return message or self.node._retry(functools.partial(self._recv_now, tag, sender), timeout)

    def __iter__(self) -> Iterator[Message]:
        """Every message, until the channel is closed."""
        try:
            while True:
                yield self._fast.receive(self, ANY_TAG) or self.recv()
        except ClosedError:
            return

    def drain(self, timeout: float | None = None) -> None:
        """Waits until every receiver has consumed what was sent, and raises if one has not."""
        self.node._finish(_channel.drain(self), timeout)

    def __enter__(self) -> "Channel":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        _close_after(kind, self.close)


def _close_after(exception_kind: object, close: Callable[[float | None], None]) -> None:
    """A failure to close does not hide the exception that is on its way."""
    try:
        close(None if exception_kind is None else HASTY_CLOSE)
    except Exception:
        if exception_kind is None:
            raise


class Node(BaseNode):
    """One member of a job. Any thread may use it."""

    open = _channel.opener(_channel.open_channel, Channel)
    barrier = _waiting(_services.barrier)
    allgather = _waiting(_services.allgather)
    gather = _waiting(_services.gather)
    allreduce = _waiting(_services.allreduce)
    reduce = _waiting(_services.reduce)
    request = _waiting(_services.request)
    ask = _waiting(_services.ask)
    send_file = _waiting(_services.send_file)
    accept_files = _services.accept_files
    unserve = _services.unserve

    def _start(self) -> None:
        self._failures: deque[BaseException] = deque()
        self.direct = Channel(self, lib.rmc_channel_direct(self._pointer))

    def _on_failure(self, failure: BaseException) -> None:
        self._failures.append(failure)

    def _raise_failure(self) -> None:
        if self._failures:
            raise self._failures.popleft()

    def _retry(self, attempt: Callable[[int], T | None], timeout: float | None) -> T:
        if (result := attempt(0)) is not None:
            return result
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            self._raise_failure()
            if time.monotonic() >= deadline:
                raise error_for(lib.RMC_ETIMEDOUT)
            if (result := attempt(_POLL_MS)) is not None:
                return result
            if not self._failures:
                sleep = select.poll()
                sleep.register(self._fd, select.POLLIN)
                sleep.poll(max(0, min((deadline - time.monotonic()) * 1000, _SLEEP_MS)))

    def _finish(self, future: "Future[T]", timeout: float | None = None) -> T:
        def attempt(wait_ms: int) -> bool | None:
            with self._lock:
                if not future.done():
                    code = self._call(lib.rmc_progress, wait_ms)
                    # After an error that stops the node, the future has that error, or soon will.
                    if code == lib.RMC_ECALLBACK:
                        check(code)
                return future.done() or None

        try:
            self._retry(attempt, timeout)
        except BaseException:
            with self._lock:
                future.cancel()
            raise
        return future.result()

    def progress(self, timeout: float | None = 0) -> int:
        """Runs callbacks, waiting up to `timeout` for a first one. Returns how many ran."""

        counts = [0]

        def attempt(wait_ms: int) -> bool | None:
            with self._lock:
                counts[0] = check(self._call(lib.rmc_progress, wait_ms))
                for channel in list(self._channels.values()):
                    channel._raise_loss()
            self._raise_failure()
            return counts[0] > 0 or time.monotonic() >= deadline or None

        deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._retry(attempt, None)
        return counts[0]

    def send_direct(self, to: Name | int, data: Data, tag: int = DEFAULT_TAG, *,
                    timeout: float | None = None) -> None:
        """Sends to one node, where the message arrives on `direct`."""
        self._retry(functools.partial(self._send_direct_now, to, data, tag), timeout)

    def serve(self, tag: int, handler: Callable[[Request], Data | None]) -> None:
        """Replies to each request with what `handler` returns. The asker learns of an exception."""

        def handle(request: Request, reply: _services.Reply) -> None:
            try:
                reply(handler(request))
            except BaseException as failure:
                reply(failure)
                _services.pass_on(failure)

        _services.serve(self, tag, handle)

    def close(self, timeout: float | None = None) -> None:
        """Drains every channel and leaves the job. Raises as a drain does, but still closes."""
        failures: list[Exception] = []
        while (closing := self._begin_close(timeout)) is not None:
            try:
                self._finish(closing)
            except Exception as failure:
                if getattr(failure, "code", 0) == lib.RMC_ECALLBACK:
                    raise
                failures.append(failure)
        self._failures.extendleft(reversed(failures))
        self._raise_failure()

    def __enter__(self) -> "Node":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        _close_after(kind, self.close)
