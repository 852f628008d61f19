"""Messages, one-sided access and collectives between processes, on host and CUDA memory.

    listener = tagwire.listen("0.0.0.0:7000")          # the server
    endpoint = await listener.accept()
    message = await endpoint.recv()

    endpoint = await tagwire.connect("server:7000")    # the client
    await endpoint.send(array)

Each coroutine has a twin that blocks, such as `send_blocking`. `tagwire.ucx` puts UCX's users on
Tagwire, and Dask finds the protocol `tagwire://` by itself.
"""

from pathlib import Path

from . import errors, ucx
from ._endpoint import Endpoint
from ._group import Group
from ._listener import ConnectionRequest, Listener
from ._memory import Region, Remote
from ._waiting import timeout
from ._worker import Worker, connect, connect_blocking, default_worker, listen
from .errors import Error
from .lib._core import VERSION as __version__

#: The folder that has the C library in `lib`, its header in `include` and the command in `bin`.
PREFIX = Path(__file__).parent

__all__ = [
    "PREFIX",
    "ConnectionRequest",
    "Endpoint",
    "Error",
    "Group",
    "Listener",
    "Region",
    "Remote",
    "Worker",
    "__version__",
    "connect",
    "connect_blocking",
    "default_worker",
    "errors",
    "listen",
    "timeout",
    "ucx",
]
