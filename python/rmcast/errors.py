"""The library's result codes as exceptions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ._native import ffi, lib

if TYPE_CHECKING:
    from .values import Answer, Event, Name


class Error(Exception):
    """`code` is the RMC_E* code. A failed service sets `answers`, and a drain `missed`."""

    code = 0
    answers: Sequence["Answer"] = ()
    missed: Sequence["Name"] = ()


class TimedOutError(Error, TimeoutError):
    """Time ran out. A send has then sent nothing."""


class ArgumentError(Error, ValueError):
    """The call was wrong, and nothing changed."""


class ConfigError(Error):
    """The node cannot join the job as it is set up."""


class ClosedError(Error):
    """The channel or the node was closed."""


class CancelledError(Error):
    """The operation was cancelled."""


class PartialError(Error):
    """Some receiver did not get everything, or some node did not answer."""


class NoReceiversError(Error):
    """A message reached nobody."""


class PeerError(Error):
    """The other node has left or failed."""


class NoQuorumError(Error):
    """An agreed channel has no majority in reach."""


class LossError(Error):
    """This node will not get the messages that `event` names. Later ones still come."""

    def __init__(self, event: "Event") -> None:
        super().__init__(event.text)
        self.code = lib.RMC_ELOST
        self.event = event


_CLASSES: dict[int, type[Error]] = {
    lib.RMC_EAGAIN: TimedOutError,
    lib.RMC_ETIMEDOUT: TimedOutError,
    lib.RMC_EINVAL: ArgumentError,
    lib.RMC_EMSGSIZE: ArgumentError,
    lib.RMC_ECONFIG: ConfigError,
    lib.RMC_EADDRINUSE: ConfigError,
    lib.RMC_ERANK: ConfigError,
    lib.RMC_ECLOSED: ClosedError,
    lib.RMC_ECANCELED: CancelledError,
    lib.RMC_EPARTIAL: PartialError,
    lib.RMC_ENORECEIVERS: NoReceiversError,
    lib.RMC_EPEER: PeerError,
    lib.RMC_ENOQUORUM: NoQuorumError,
}


def error_for(code: int, text: str = "") -> Error:
    error = _CLASSES.get(code, Error)(text or ffi.string(lib.rmc_strerror(code)).decode())
    error.code = code
    return error


def check(result: int) -> int:
    if result < 0:
        raise error_for(result)
    return result
