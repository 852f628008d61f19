"""The C API, through every program of this folder and the C examples."""

import platform

import pytest
from support.c_programs import PROGRAMS

QUICK = {"tagged", "server", "one_sided", "collectives", "runtime"}
# `make soak` runs all of the programs under each tool.
UNDER_TOOLS = [
    "tagged",
    "one_sided",
    "collectives",
    "bad_input",
    "rma_bad_input",
    "session_bad_input",
    "layouts",
    "undefined_memory",
]


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=pytest.mark.quick if it in QUICK else ()) for it in PROGRAMS]
)
def test_program(c_program, name):
    c_program(name)


@pytest.mark.parametrize("name", UNDER_TOOLS)
@pytest.mark.parametrize("tool", ["valgrind", "asan", "nehalem"])
def test_under(c_program, tool, name):
    if tool == "nehalem" and platform.machine() != "x86_64":
        pytest.skip("the library here is not for x86-64")
    c_program(name, under=tool)
