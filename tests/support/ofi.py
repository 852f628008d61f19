"""The variables that put a process on one of libfabric's providers, with traffic on loopback."""

from dataclasses import dataclass
from pathlib import Path

from support.build import ROOT, Compiler
from support.machine import Word

# tests/ofi/shim.c makes the tcp provider behave like each of these.
SHIMMED = ("cxi", "efa", "opx")
PROVIDERS = ("tcp", "shm", *SHIMMED)


@dataclass(frozen=True)
class Providers:
    """The `on_provider` fixture."""

    cc: Compiler
    report: Path

    def __call__(self, provider: str) -> dict[str, Word]:
        variables: dict[str, Word] = {
            "TAGWIRE_TRANSPORTS": "ofi,self",
            "TAGWIRE_DEVICES": "lo",
            "FI_PROVIDER": "tcp" if provider in SHIMMED else provider,
            "FI_TCP_IFACE": "lo",
        }
        if provider in SHIMMED:
            shim = self.cc(ROOT / "tests/ofi/shim.c", "-shared", "-fPIC", "-ldl", name="shim.so")
            variables |= {"LD_PRELOAD": shim, "OFI_SHIM": provider, "OFI_SHIM_REPORT": self.report}
        return variables

    def seen(self) -> set[str]:
        """The kinds of operation that the shim has seen in this test."""
        return set(self.report.read_text().split())


def with_devices(script: str) -> list[str]:
    """A wrapper that gives a command the devices which the script makes in an empty /sys/class."""
    setup = f'mount -t tmpfs none /sys/class && (cd /sys/class && {script}) && exec "$@"'
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", setup, "sh"]
