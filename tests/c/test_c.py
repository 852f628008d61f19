"""The C API, through every program of this folder and the C examples."""

import platform
import re
import shutil
from pathlib import Path

import pytest
from support.build import ROOT
from support.c_programs import EXAMPLES, PROGRAMS
from support.machine import run

QUICK = {"tagged", "server", "one_sided", "collectives", "queue", "runtime"}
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


def test_queues_leak_nothing(c_program):
    c_program("queues", under="asan")


def test_queues_are_tried_with_every_operation(tree):
    header = (tree.root / "include/tagwire.h").read_text()
    takers = re.findall(r"\btagwire_status (\w+)\([^;]*tagwire_request \*request\);", header)
    tried = re.findall(r"FAILS\((tagwire_\w+)", (ROOT / "tests/c/queues.c").read_text())
    starts_nothing = ("tagwire_request_", "tagwire_description_")
    assert set(tried) == {name for name in takers if not name.startswith(starts_nothing)}


def test_documented_lines_work_from_a_private_prefix(tree, scratch, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)
    Path("tagwire").symlink_to(tree.root)
    shutil.copytree(ROOT / "examples", "examples")
    page = re.sub(r"```.*?```", "", (ROOT / "docs/api/messages.md").read_text(), flags=re.S)
    lines = [*re.findall(r"^    (.*)", page, re.M), "cd examples"]
    for name in EXAMPLES:
        lines += re.findall(r"^ \*     (cc .*)", Path(f"examples/{name}.c").read_text(), re.M)
    # A list with && would hide the failure of its first command from the shell's -e.
    script = "\n".join(lines).replace(" && ", "\n")
    printed = run("sh", "-ec", script, env={"HOME": scratch}, seconds=120).output
    # The page runs this example with each library, and its own comment runs it again.
    assert printed.count("tag 3: 42") == 3
    assert all(re.search(patterns[-1], printed) for patterns in EXAMPLES.values())
