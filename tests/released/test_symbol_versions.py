"""Each function has the symbol version of the release that added it, and those of 0.1 have none."""

import re
import shutil
from pathlib import Path

import pytest
from support.build import CC, CFLAGS, ROOT, pkg_config
from support.machine import run

pytestmark = pytest.mark.quick
HERE = Path(__file__).parent
FIRST = HERE / "0.1"

# It prints a line before it first calls the library.
PROGRAM = """\
#include <stdio.h>
#include <tagwire.h>
int main(void) { puts("started"); fflush(stdout); %s; }
"""


def functions(folder):
    return set(re.findall(r"^\w[^(\n]*\b(tagwire_\w+)\(", (folder / "tagwire.h").read_text(), re.M))


@pytest.fixture
def library_of_0_1(scratch):
    """The folder of a library that has the soname and the exports of 0.1, and does nothing."""
    Path("old").mkdir()
    Path("old.c").write_text(
        "".join(f"int {it}(void) {{ return 0; }}\n" for it in functions(FIRST))
    )
    # Like the real one, it needs versions of the C library, and defines none of its own.
    linking = ["-shared", "-fPIC", "-Wl,-soname,libtagwire.so.0,--no-as-needed"]
    run(CC, "old.c", *linking, "-o", "old/libtagwire.so.0")
    Path("old/libtagwire.so").symlink_to("libtagwire.so.0")
    return scratch / "old"


def build_for_today(tree, call):
    Path("program.c").write_text(PROGRAM % call)
    run(CC, *CFLAGS, "program.c", f"-I{tree.root}/include", f"-L{tree.lib}", "-ltagwire")


def test_each_function_has_the_version_of_its_release(tree):
    today = pkg_config(tree.lib, "--modversion")[0].rsplit(".", 1)[0]
    wanted = dict.fromkeys(functions(tree.root / "include"), f"@@TAGWIRE_{today}")
    releases = sorted(HERE.glob("[0-9]*"), key=lambda it: tuple(map(int, it.name.split("."))))
    for release in reversed(releases):
        version = "" if release == FIRST else f"@@TAGWIRE_{release.name}"
        wanted |= dict.fromkeys(functions(release), version)
    options = ["--dynamic", "--defined-only", "--with-symbol-versions"]
    exported = re.findall(r" T (\S+)", run("nm", *options, tree.lib / "libtagwire.so").stdout)
    assert set(exported) == {name + version for name, version in wanted.items()}
    assert "tagwire_barrier@@TAGWIRE_0.2" in exported


def test_program_that_was_linked_with_0_1_runs(tree, library_of_0_1):
    flags = ["-std=c11", f"-I{FIRST}", f"-L{library_of_0_1}", "-ltagwire"]
    run(CC, *CFLAGS, FIRST / "program.c", *flags)
    assert run("./a.out", env={"LD_LIBRARY_PATH": library_of_0_1}, check=False).status != 0
    assert run("./a.out", env={"LD_LIBRARY_PATH": tree.lib, "LD_BIND_NOW": 1}).stderr == ""


def test_program_that_needs_a_new_function_does_not_start_on_0_1(tree, library_of_0_1):
    build_for_today(tree, "tagwire_queue_destroy(0, 0, 0)")
    assert run("./a.out", env={"LD_LIBRARY_PATH": tree.lib}).text == "started"
    refused = run("./a.out", env={"LD_LIBRARY_PATH": library_of_0_1}, check=False)
    assert (refused.status, refused.stdout) == (127, "")
    assert "undefined symbol: tagwire_queue_destroy, version TAGWIRE_0.2" in refused.stderr


def test_program_that_needs_no_new_function_runs_on_0_1(tree, library_of_0_1):
    build_for_today(tree, "tagwire_version_number()")
    assert run("./a.out", env={"LD_LIBRARY_PATH": library_of_0_1}).output == "started\n"


def test_next_function_gets_the_next_version():
    for folder in ("include", "scripts", "tests/released/0.1"):
        shutil.copytree(ROOT / folder, folder)
    header = Path("include/tagwire.h")

    def version_script(version):
        return run("scripts/version-script", version, check=False)

    assert "Record release 0.2" in version_script("0.3.0").stderr
    shutil.copytree("include", "tests/released/0.2")
    assert version_script("0.2.1").status == 0
    header.write_text(f"{header.read_text()}TAGWIRE_API void tagwire_next(void);\n")
    assert "needs a higher version" in version_script("0.2.1").stderr
    last_node = "TAGWIRE_0.3 { global: tagwire_next; } TAGWIRE_0.2;"
    assert " ".join(version_script("0.3.0").stdout.split()).endswith(last_node)
