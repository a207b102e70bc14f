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

        handle = ffi.new_handle(call)
        self._kept.add(handle)
        return handle

    def remove(self, handle: Any) -> None:
        self._kept.discard(handle)

    def clear(self) -> None:
        self._kept.clear()


def _call(value: Any, handle: Any) -> None:
    ffi.from_handle(handle)(value)


def _log(level: int, text: Any, _: Any) -> None:
    LOGGER.log(LOG_LEVELS[level], "%s", text_of(text))


for _name in ("done", "event", "message", "completion", "result", "request", "transfer"):
    ffi.def_extern(f"on_{_name}")(_call)
ffi.def_extern("on_log")(_log)
# These two share their `arg`, so a first argument says whether to save.
ffi.def_extern("on_save")(lambda _, state, handle: ffi.from_handle(handle)(True, state))
ffi.def_extern("on_load")(lambda _, state, handle: ffi.from_handle(handle)(False, state))
