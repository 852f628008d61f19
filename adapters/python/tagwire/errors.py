"""The exceptions. Each is an `Error`, and also the built-in exception that means the same."""

import re


class Error(Exception):
    """The message names the operation, the peer and the cause."""


class InvalidArgumentError(Error, ValueError):
    """An argument is stale, out of range or malformed."""


class InvalidSettingError(Error, ValueError):
    """A setting has a name or a value that means nothing."""


class TruncatedError(Error):
    """The message is longer than the buffer. It stays, for another receive."""


class UnreachableError(Error, ConnectionError):
    """No permitted transport reaches the peer, or nothing listens there."""


class PeerLostError(Error, ConnectionResetError):
    """The peer died, closed its worker or aborted the connection."""


class RejectedError(Error, ConnectionRefusedError):
    """The server did not accept this client, or the receiver dropped the message."""


class ClosedError(Error, ConnectionError):
    """One side closed the connection, or the worker or listener is closed."""


class ProtocolError(Error, ConnectionError):
    """The peer sent something that no Tagwire of this version sends."""


class ResourceError(Error, OSError):
    """The system refused memory, a descriptor or a call. `errno` has its reason, if it gave one."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments)
        if found := re.search(r"\(os error (\d+)\)", str(self)):
            self.errno = int(found[1])


class PackingError(Error):
    """The sender could not read its data."""


class TimedOutError(Error, TimeoutError):
    """The limit that `tagwire.timeout` set has passed."""


class OutOfBoundsError(Error, IndexError):
    """The access reaches outside its region."""


class ForbiddenError(Error, PermissionError):
    """The key lacks the right."""


class StaleKeyError(Error):
    """The key's region has been closed."""


class DeviceError(Error):
    """The CUDA driver failed a call or a copy."""


class InternalError(Error):
    """Tagwire has a fault, and the worker is unusable."""
