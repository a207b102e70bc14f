"""Nodes for asyncio. The running loop drives them, and each call that would wait is a coroutine."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Concatenate, ParamSpec, TypeVar

from . import _channel, _services
from ._native import lib
from ._node import HASTY_CLOSE, BaseNode
from .dss import pack
from .errors import ClosedError, Error, error_for
from .values import ANY_TAG, DEFAULT_TAG, Data, Message, Name, Request

__all__ = ["Channel", "Node"]

T = TypeVar("T")
P = ParamSpec("P")
Owner = TypeVar("Owner", BaseNode, _channel.BaseChannel)


async def _finish(future: "Future[T]", timeout: float | None = None) -> T:
    woken = asyncio.get_running_loop().create_future()
    future.add_done_callback(lambda _: None if woken.done() else woken.set_result(None))
    try:
        await asyncio.wait([woken], timeout=timeout)
        if not future.done():
            raise error_for(lib.RMC_ETIMEDOUT)
        return future.result()
    finally:
        future.cancel()


async def _run(start: "Callable[[], Future[T]]") -> T:
    return await _finish(start())


def _waiting(start: "Callable[Concatenate[Owner, P], Future[T]]"
             ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @functools.wraps(start)
    def call(owner: Any, /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return _run(lambda: start(owner, *args, **kwargs))

    return call


async def _close_after(exception_kind: object,
                       close: Callable[[float | None], Awaitable[None]]) -> None:
    """A failure to close does not hide the exception that is on its way."""
    try:
        await close(None if exception_kind is None else HASTY_CLOSE)
    except Error:
        if exception_kind is None:
            raise


class Channel(_channel.BaseChannel):
    node: "Node"

    sync = _waiting(_channel.sync)
    wait = _waiting(_channel.wait)
    close = _waiting(_channel.close)

    def __init__(self, node: BaseNode, pointer: Any) -> None:
        super().__init__(node, pointer)
        self._waiters: set[asyncio.Future[None]] = set()
        self._peeks: dict[tuple[int, Name | int | None], Any] = {}

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        # With subscriptions alone, no `recv` would ever raise the loss.
        while self._losses and self._subscriptions and not self._peeks:
            try:
                self._raise_loss()
            except Error as loss:
                self.node._on_failure(loss)

    async def _retry(self, attempt: Callable[[int], T | None], timeout: float | None,
                     prepare: Callable[[], None] = lambda: None) -> T:
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while (result := attempt(0)) is None:
            if deadline is not None and loop.time() >= deadline:
                raise error_for(lib.RMC_ETIMEDOUT)
            prepare()
            self._waiters.add(waiter := loop.create_future())
            timer = None if deadline is None else loop.call_at(deadline, self._wake)
            try:
                await waiter
            finally:
                self._waiters.remove(waiter)
                if timer is not None:
                    timer.cancel()
        return result

    def _peek(self, tag: int, sender: Name | int | None) -> None:
        """A message is taken only by a task that runs, so a cancelled `recv` loses nothing."""

        def arrived(_: Any) -> None:
            del self._peeks[tag, sender]
            self._wake()

        if (tag, sender) not in self._peeks:
            self._peeks[tag, sender] = self._post(arrived, tag, sender, lib.RMC_PEEK)

    def subscribe(self, callback: Callable[[Message], object], tag: int = ANY_TAG, *,
                  sender: Name | int | None = None) -> None:
        if (tag, sender) in self._peeks:
            self.cancel(tag, sender=sender)
        super().subscribe(callback, tag, sender=sender)

    def cancel(self, tag: int = ANY_TAG, *, sender: Name | int | None = None) -> None:
        super().cancel(tag, sender=sender)
        self.node._callbacks.remove(self._peeks.pop((tag, sender), None))
        self._wake()

    async def send(self, data: Data, tag: int = DEFAULT_TAG, *,
                   timeout: float | None = None) -> None:
        if not self._fast.send(data, tag):
            await self._retry(functools.partial(self._send_now, data, tag), timeout)

    async def send_objects(self, *values: object, tag: int = DEFAULT_TAG,
                           timeout: float | None = None) -> None:
        await self._retry(functools.partial(self._send_packed_now, pack(*values), tag), timeout)

    async def recv(self, tag: int = ANY_TAG, *, sender: Name | int | None = None,
                   timeout: float | None = None) -> Message:
        message: Message | None = self._fast.receive(self, tag) if sender is None else None
        if message is None:
            message = await self._retry(functools.partial(self._recv_now, tag, sender), timeout,
                                        functools.partial(self._peek, tag, sender))
        assert message is not None
        return message

    async def __aiter__(self) -> AsyncIterator[Message]:
        try:
            while True:
                yield self._fast.receive(self, ANY_TAG) or await self.recv()
        except ClosedError:
            return

    async def drain(self, timeout: float | None = None) -> None:
        await _finish(_channel.drain(self), timeout)

    async def __aenter__(self) -> "Channel":
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await _close_after(kind, self.close)


class Node(BaseNode):
    """One member of a job. Create and use it in one running loop."""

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
        self.direct = Channel(self, lib.rmc_channel_direct(self._pointer))
        self._handlers: set[asyncio.Task[None]] = set()
        try:
            self._loop = asyncio.get_running_loop()
        except RuntimeError:
            self._forget(lib.rmc_node_close(self._pointer, 0))
            raise
        self._loop.add_reader(self._fd, self._call, lib.rmc_progress, 0)

    def _on_failure(self, failure: BaseException) -> None:
        def raise_in_loop() -> None:
            raise failure

        self._loop.call_soon(raise_in_loop)

    def _forget(self, status: int) -> int:
        if hasattr(self, "_loop") and not self._loop.is_closed():
            self._loop.remove_reader(self._fd)
        return super()._forget(status)

    async def send_direct(self, to: Name | int, data: Data, tag: int = DEFAULT_TAG, *,
                          timeout: float | None = None) -> None:
        await self.direct._retry(functools.partial(self._send_direct_now, to, data, tag), timeout)

    def serve(self, tag: int,
              handler: Callable[[Request], Data | None | Awaitable[Data | None]]) -> None:
        """`handler` may be a coroutine function. Each request gets a task of its own."""

        async def answer(request: Request, reply: _services.Reply) -> None:
            try:
                outcome: Any = handler(request)
                reply(await outcome if inspect.isawaitable(outcome) else outcome)
            except BaseException as failure:
                reply(failure)
                _services.pass_on(failure)

        def handle(request: Request, reply: _services.Reply) -> None:
            self._handlers.add(task := self._loop.create_task(answer(request, reply)))
            task.add_done_callback(self._handlers.discard)

        _services.serve(self, tag, handle)

    async def close(self, timeout: float | None = None) -> None:
        if (closing := self._begin_close(timeout)) is not None:
            await _finish(closing)

    async def __aenter__(self) -> "Node":
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        await _close_after(kind, self.close)
