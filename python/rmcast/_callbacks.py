"""The way from the library's callbacks to Python functions."""

import logging
from collections.abc import Callable
from typing import Any

from ._native import ffi, lib
from .values import text_of

LOGGER = logging.getLogger("rmcast")
LOG_LEVELS = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)  # by rmc_log_level_t


class Callbacks:
    """Keeps a node's functions alive while the library may call them. No exception may pass through
    the library, so each goes to `on_failure`."""

    def __init__(self, on_failure: Callable[[BaseException], None]) -> None:
        self._on_failure = on_failure
        self._kept: set[Any] = set()

    def add(self, function: Callable[..., object], once: bool = False) -> Any:
        """Returns the `arg` to go with one of the callbacks below."""

        def call(*arguments: Any) -> int:
            try:
                result = function(*arguments)
                return result if isinstance(result, int) else 0
            except BaseException as failure:
                self._on_failure(failure)
                return int(lib.RMC_ECANCELED)
            finally:
                if once:
                    self.remove(handle)

        handle = ffi.new_handle((call, self._on_failure))
        self._kept.add(handle)
        return handle

    def remove(self, handle: Any) -> None:
        self._kept.discard(handle)

    def clear(self) -> None:
        self._kept.clear()


def _call(*arguments: Any) -> None:
    ffi.from_handle(arguments[-1])[0](*arguments[:-1])


def _log(*arguments: Any) -> None:
    LOGGER.log(LOG_LEVELS[arguments[0]], "%s", text_of(arguments[1]))


# These two share their `arg`, so a first argument says whether to save.
def _save(*arguments: Any) -> Any:
    return ffi.from_handle(arguments[-1])[0](True, arguments[1])


def _load(*arguments: Any) -> Any:
    return ffi.from_handle(arguments[-1])[0](False, arguments[1])


def _define(name: str, function: Callable[..., Any], **options: Any) -> None:
    """A signal that comes while the library runs raises its exception, such as KeyboardInterrupt,
    as the next callback is entered. That callback must still run, and the exception go on."""

    def on_error(_: object, failure: BaseException, traceback: Any) -> Any:
        arguments = traceback.tb_frame.f_locals["arguments"]
        ffi.from_handle(arguments[-1])[1](failure)
        return function(*arguments) if traceback.tb_next is None else None

    ffi.def_extern(f"on_{name}", onerror=on_error, **options)(function)


for _name in ("done", "event", "message", "completion", "result", "request", "transfer"):
    _define(_name, _call)
_define("log", _log)
_define("save", _save, error=lib.RMC_ECANCELED)
_define("load", _load, error=lib.RMC_ECANCELED)
