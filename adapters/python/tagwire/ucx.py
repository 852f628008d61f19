"""Puts the packages that use UCX, such as UCXX and NIXL, on Tagwire, with no launcher.

    import tagwire.ucx
    tagwire.ucx.install()
    import ucxx

Such a package loads its own UCX, but finds each function first in a library that was loaded before
it for all to see. No file of any package is changed.
"""

import ctypes
import os
import re
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent / "lib/tagwire/ucx"
# This is libucp, by a name that no program's own search path has.
_LIBRARY = _FOLDER / "libtagwire-ucp.so"
# With this variable NIXL prefers its own UCX to all that was loaded before.
_DEEP_BINDING = "NIXL_UCX_DEEPBIND"


class _LinkMap(ctypes.Structure):
    """The dynamic loader's record of a library. They are listed in the order of loading."""

    _fields_ = [
        ("base", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("dynamic", ctypes.c_void_p),
        ("next", ctypes.c_void_p),
    ]


def _first_libucp() -> str | None:
    """The path of the libucp that was loaded first. A wheel may have put a hash in its name."""
    # The C library's handle of the program is its record.
    address = ctypes.CDLL(None)._handle
    while address:
        record = _LinkMap.from_address(address)
        path = os.fsdecode(record.name or b"")
        if re.match(r"lib(tagwire-)?ucp(-[0-9a-f]+)?\.so", os.path.basename(path)):
            return path
        address = record.next
    return None


def _is_tagwires(path: str) -> bool:
    return os.path.exists(os.path.join(os.path.dirname(os.path.realpath(path)), _LIBRARY.name))


def active() -> bool:
    """Whether UCX's users in this process get Tagwire, by `install` or by `tagwire run`."""
    path = _first_libucp()
    if path is None or not _is_tagwires(path) or os.environ.get(_DEEP_BINDING, "0") != "0":
        return False
    # It may have been loaded for one library's use alone.
    found = getattr(ctypes.CDLL(None), "ucp_init_version", None)
    own = ctypes.CDLL(path, os.RTLD_NOLOAD).ucp_init_version
    return found is not None and _address_of(found) == _address_of(own)


def _address_of(function: Any) -> int | None:
    return ctypes.cast(function, ctypes.c_void_p).value


def _put_first(variable: str, item: str) -> None:
    others = [other for other in os.environ.get(variable, "").split(":") if other not in ("", item)]
    os.environ[variable] = ":".join([item, *others])


def install() -> None:
    """Has later imports run on Tagwire, in this process and in those that it starts.

    It raises `RuntimeError` if UCX is loaded already. All peers must run on Tagwire.
    """
    path = _first_libucp()
    if path and not _is_tagwires(path):
        raise RuntimeError(
            f"UCX is loaded already, from {path}. Call tagwire.ucx.install() before you import "
            "ucxx, nixl or any other user of UCX."
        )
    if ":" in str(_FOLDER):
        raise RuntimeError(f"no search path can name {_FOLDER}, since it has a colon")
    ctypes.CDLL(path or str(_LIBRARY), os.RTLD_GLOBAL)
    os.environ[_DEEP_BINDING] = "0"
    library = Path(path or _LIBRARY).with_name(_LIBRARY.name)
    # The loader splits LD_PRELOAD at spaces too, so such a folder can only be searched.
    if " " in str(library):
        _put_first("LD_LIBRARY_PATH", str(library.parent))
    _put_first("LD_PRELOAD", library.name if " " in str(library) else str(library))
    # AddressSanitizer wants to come first, lest another library take `malloc`. This does not.
    _put_first("ASAN_OPTIONS", "verify_asan_link_order=0")
