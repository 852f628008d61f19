import os
from pathlib import Path

import pytest
from support.summary import ON_LOOPBACK


@pytest.fixture(autouse=True)
def clean_loader(monkeypatch):
    """Libraries must be found by what Tagwire sets. PATH gets fake-ssh and own-network."""
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(Path(__file__).parent), prepend=os.pathsep)


@pytest.fixture
def on_loopback(monkeypatch):
    for name, value in ON_LOOPBACK.items():
        monkeypatch.setenv(name, value)
