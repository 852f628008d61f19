from pathlib import Path

import pytest


@pytest.fixture
def guest_program(guest, tree, cc):
    """`guest_program(name, *flags)` builds a program of this folder, and copies it to the guest."""

    def build(name, *flags):
        return guest.put(cc(Path(__file__).with_name(f"{name}.c"), *tree.flags(), *flags))

    return build
