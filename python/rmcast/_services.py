"""The services. Each call returns a future, and cancelling that cancels the operation."""

import os
from array import array
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, Literal, TypeVar

from ._native import ffi, lib
from ._node import BaseNode, new_options, settle
from .errors import Error, check, error_for
from .values import (
    Answer,
    Data,
    Name,
    Request,
    Transfer,
    bytes_at,
    c_name,
    c_text,
    milliseconds,
    name_of,
    text_of,
)

T = TypeVar("T")
Path = str | os.PathLike[str]
Ranks = Iterable[int] | None
Operation = Literal["sum", "min", "max", "and", "or", "xor"]

_ITEM_TYPES = {"B": "UINT8", "H": "UINT16", "I": "UINT32", "L": "UINT64", "Q": "UINT64",
               "b": "INT8", "h": "INT16", "i": "INT32", "l": "INT64", "q": "INT64",
               "f": "FLOAT", "d": "DOUBLE"}


def _start(node: BaseNode, call: Callable[..., int], arguments: tuple[Any, ...],
           timeout: float | None, value_of: Callable[[list[Answer]], T],
           explanation: Any = None) -> "Future[T]":
    future: Future[T] = Future()

    def done(result: Any) -> None:
        answers = [
            Answer(bytes_at(each.data, each.size), name_of(each.peer, node.job), each.status)
            for each in (result.answers[i] for i in range(result.count))
        ]
        if result.status == 0:
            settle(future, value_of(answers), None)
        elif not future.cancelled():
            error = error_for(result.status, text_of(result.text))
            error.answers = answers
            future.set_exception(error)

    def cancel(_: object) -> None:
        if future.cancelled():
            with node._lock:
                lib.rmc_operation_cancel(node._pointer, lib.on_result, handle)

    with node._lock:
        handle = node._callbacks.add(done, once=True)
        code = node._call(call, *arguments, lib.on_result, handle, milliseconds(timeout) or 1)
        if code != 0:
            node._callbacks.remove(handle)
            raise error_for(code, text_of(explanation.text) if explanation else "")
    future.add_done_callback(cancel)
    return future


def _payload(data: Data) -> tuple[Any, int]:
    view = ffi.from_buffer(data)
    return view, len(view)


def _rank_list(ranks: Ranks) -> tuple[Any, int]:
    if ranks is None:
        return ffi.NULL, 0
    items = ffi.new("uint32_t[]", list(ranks))
    return items, len(items)


def _collective(node: BaseNode, call: Callable[..., int], name: str, arguments: tuple[Any, ...],
                ranks: Ranks, timeout: float | None,
                value_of: Callable[[list[Answer]], T]) -> "Future[T]":
    options = new_options("collective")
    options.ranks, options.rank_count = kept = _rank_list(ranks)
    options.error = error = ffi.new("rmc_error_t *")
    future = _start(node, call, (c_text(name), *arguments, options), timeout, value_of, error)
    del kept
    return future


def barrier(node: BaseNode, name: str = "", *, ranks: Ranks = None,
            timeout: float | None = None) -> "Future[None]":
    """Returns once each of `ranks`, or of the whole job, has made the call."""
    return _collective(node, lib.rmc_barrier_notify, name, (), ranks, timeout, lambda _: None)


def _data_of(answers: list[Answer]) -> list[bytes]:
    return [answer.data for answer in answers]


def allgather(node: BaseNode, data: Data, name: str = "", *, ranks: Ranks = None,
              timeout: float | None = None) -> "Future[list[bytes]]":
    """Gives every rank's data, in order of rank."""
    return _collective(node, lib.rmc_allgather_notify, name, _payload(data), ranks, timeout,
                       _data_of)


def gather(node: BaseNode, data: Data, root: int, name: str = "", *, ranks: Ranks = None,
           timeout: float | None = None) -> "Future[list[bytes]]":
    """As allgather, but the list is empty except at `root`."""
    return _collective(node, lib.rmc_gather_notify, name, (root, *_payload(data)), ranks, timeout,
                       _data_of)


def _reduction(items: "int | float | array[Any]",
               op: Operation) -> tuple[tuple[Any, ...], Callable[[list[Answer]], Any]]:
    if not isinstance(items, array):
        code = "d" if isinstance(items, float) else "q"
        arguments, array_of = _reduction(array(code, [items]), op)
        return arguments, lambda answers: array_of(answers)[0] if answers else None
    code = items.typecode
    if code not in _ITEM_TYPES or op not in ("sum", "min", "max", "and", "or", "xor"):
        raise ValueError(f"cannot reduce items of type {code!r} by {op!r}")
    how = ffi.new("rmc_reduction_t *", [getattr(lib, f"RMC_REDUCE_{op.upper()}"),
                                        getattr(lib, f"RMC_TYPE_{_ITEM_TYPES[code]}")])
    return ((ffi.from_buffer(items), len(items), how),
            lambda answers: array(code, answers[0].data) if answers else None)


def allreduce(node: BaseNode, items: "int | float | array[Any]", op: Operation = "sum",
              name: str = "", *, ranks: Ranks = None,
              timeout: float | None = None) -> "Future[Any]":
    """Combines a number, or an array item by item, over the ranks."""
    arguments, value_of = _reduction(items, op)
    return _collective(node, lib.rmc_allreduce_notify, name, arguments, ranks, timeout, value_of)


def reduce(node: BaseNode, items: "int | float | array[Any]", root: int, op: Operation = "sum",
           name: str = "", *, ranks: Ranks = None, timeout: float | None = None) -> "Future[Any]":
    """As allreduce, but the result is None except at `root`."""
    arguments, value_of = _reduction(items, op)
    return _collective(node, lib.rmc_reduce_notify, name, (root, *arguments), ranks, timeout,
                       value_of)


def request(node: BaseNode, to: Name | int, tag: int, data: Data = b"", *,
            timeout: float | None = None) -> "Future[Answer]":
    """Asks one node's handler for `tag`."""
    return _start(node, lib.rmc_request_notify, (c_name(to), tag, *_payload(data)), timeout,
                  lambda answers: answers[0])


def ask(node: BaseNode, tag: int, data: Data = b"", *, ranks: Ranks = None,
        timeout: float | None = None) -> "Future[list[Answer]]":
    """Asks `ranks`, or every other rank. If some fail, PartialError has all the answers."""
    return _start(node, lib.rmc_ask_notify, (*_rank_list(ranks), tag, *_payload(data)), timeout,
                  list)


def send_file(node: BaseNode, path: Path, *, receivers: int = 0, topic: str | None = None,
              name: str | None = None, timeout: float | None = None) -> "Future[list[Answer]]":
    """Sends a file or a directory to each node that accepts, once `receivers` do."""
    options = new_options("file_send")
    options.topic, options.name = kept = c_text(topic), c_text(name and os.fsencode(name))
    options.receivers = receivers
    options.error = error = ffi.new("rmc_error_t *")
    future = _start(node, lib.rmc_file_send_notify, (c_text(os.fsencode(path)), options), timeout,
                    lambda answers: answers, error)
    del kept
    return future


def accept_files(node: BaseNode, directory: Path, *, topic: str | None = None,
                 replace: bool = False, on_end: Callable[[Transfer], object] | None = None) -> None:
    """Receives files into `directory` until the node is closed."""

    def end(raw: Any) -> None:
        if on_end is not None:
            on_end(Transfer(name_of(raw.sender, node.job), os.fsdecode(ffi.string(raw.name)),
                            raw.bytes, raw.status, text_of(raw.cause)))

    options = new_options("file_accept")
    options.topic = kept = c_text(topic)
    options.replace = replace
    options.on_end, options.arg = lib.on_transfer, node._callbacks.add(end)
    code = node._call(lib.rmc_file_accept, c_text(os.fsencode(directory)), options, ffi.NULL)
    del kept
    if code in (lib.RMC_ENOENT, lib.RMC_ESYSTEM):
        raise OSError(ffi.errno, os.strerror(ffi.errno), os.fspath(directory))
    check(code)


Reply = Callable[[Data | None | BaseException], None]


def serve(node: BaseNode, tag: int, handle: Callable[[Request, Reply], None]) -> None:
    """`handle` calls its second argument, now or later, with the reply or with what it raised."""

    def take(raw: Any) -> None:
        copy = ffi.new("rmc_request_t *", raw[0])

        def reply(outcome: Data | None | BaseException) -> None:
            status = 0
            if isinstance(outcome, BaseException):
                status = isinstance(outcome, Error) and outcome.code or lib.RMC_ESYSTEM
                outcome = str(outcome).encode(errors="backslashreplace")
            with node._lock:
                code = node._pointer and lib.rmc_reply(copy, status, *_payload(outcome or b""))
                # The asker would otherwise wait for ever.
                if code in (lib.RMC_EMSGSIZE, lib.RMC_ELIMIT):
                    lib.rmc_reply(copy, code, ffi.NULL, 0)

        handle(Request(bytes_at(raw.data, raw.size), name_of(raw.sender, node.job), raw.tag), reply)

    with node._lock:
        callback = node._callbacks.add(take)
        if (code := node._call(lib.rmc_serve, tag, lib.on_request, callback)) != 0:
            node._callbacks.remove(callback)
            raise error_for(code)
        node._served[tag] = callback


def unserve(node: BaseNode, tag: int) -> None:
    with node._lock:
        check(node._call(lib.rmc_unserve, tag))
        node._callbacks.remove(node._served.pop(tag))


def pass_on(failure: BaseException) -> None:
    """A handler's Error only refuses a request. Other exceptions are raised here too."""
    if not isinstance(failure, Error):
        raise failure
