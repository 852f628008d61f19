"""The tree keeps the C ABI and the flags of each release that is recorded in this folder."""

import re
from pathlib import Path

import pytest
from support.build import CC, CFLAGS
from support.machine import run

RELEASES = sorted(header.parent for header in Path(__file__).parent.glob("*/tagwire.h"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)

# Each is planted in today's header, to show that the checks can fail.
BREAKS = [
    ("uint64_t speed;", "double speed;"),
    ("(*pack)(void *argument, uint64_t offset,", "(*pack)(void *argument,"),
    ("TAGWIRE_OP_XOR = 9", "TAGWIRE_OP_XOR = 13"),
    ("uint64_t high;\n    uint64_t low;", "uint64_t low;\n    uint64_t high;"),
    ("uint64_t opaque[6];", "uint64_t opaque[6], more;"),
    ("int32_t *descriptor);", "int64_t *descriptor);"),
    ("tagwire_worker_fence(struct", "tagwire_fence(struct"),
    ("(*tagwire_predicate)(void *argument)", "(*tagwire_predicate)(int argument)"),
    ("typedef uint64_t tagwire_send_flags;", "typedef uint32_t tagwire_send_flags;"),
]


def witness(header):
    """A program that uses and redeclares a header's functions, and prints its numbers."""
    functions = re.findall(r"^(\w[^(;{\n]*\b(tagwire_\w+)\([^;]*\);)", header, re.MULTILINE)
    assert len(functions) > 50
    callbacks = re.findall(r"^typedef [^;{]*\(\*[^;]*;", header, re.MULTILINE)
    numbers = re.findall(r"^(?:#define|   ) (TAGWIRE_(?!VERSION|API)\w+) ", header, re.MULTILINE)
    numbers += [f"sizeof({it})" for it in re.findall(r"typedef u?int\d+_t (\w+);", header)]
    pointers = []
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", header, re.DOTALL):
        numbers += [f"sizeof({name})"] * ("uint64_t size;" not in body)
        pointers.append(f"{name} a_{name};")
        for declaration in body.split(";")[:-1]:
            found = re.search(r"(?<=\(\*)\w+|\w+(?=\[|$)", declaration)
            if (field := found[0]) != "reserved":
                numbers.append(f"offsetof({name}, {field})")
                before, after = declaration[: found.start()], declaration[found.end() :]
                pointers.append(f"{before}(*{name}_at_{field}){after} = &a_{name}.{field};")
    return "\n".join(
        [
            "#include <stddef.h>\n#include <stdio.h>\n#include <tagwire.h>",
            *(f"void (*use_{name})(void) = (void (*)(void)){name};" for _, name in functions),
            *(declaration for declaration, _ in functions),
            *callbacks,
            *pointers,
            "int main(void) {",
            *(f'printf("{it} %lld\\n", (long long)({it}));' for it in numbers),
            "}",
        ]
    )


@pytest.fixture
def current(tree):
    return (tree.root / "include/tagwire.h").read_text()


def lines_printed(tree, source, header):
    """What a program prints on today's library, or None where it does not build or fails."""
    Path("tagwire.h").write_text(header)
    Path("program.c").write_text(source)
    linking = [f"-L{tree.lib}", f"-Wl,-rpath,{tree.lib}", "-ltagwire"]
    build = [CC, *CFLAGS, "-std=c11", "-I.", "program.c", *linking]
    if run(*build, seconds=120, check=False).status != 0:
        return None
    outcome = run("./a.out", seconds=120, check=False)
    return set(outcome.stdout.splitlines()) if outcome.status == 0 else None


def breaks_of_abi(tree, release, header):
    old = (release / "tagwire.h").read_text()
    before, after = (lines_printed(tree, witness(old), it) for it in (old, header))
    assert before, "the witness fails on the header that it was made from"
    return {"the witness fails"} if after is None else before - after


@pytest.mark.quick
def test_abi_is_kept(tree, release, current):
    assert breaks_of_abi(tree, release, current) == set()


@pytest.mark.parametrize(("text", "planted"), BREAKS, ids=range(len(BREAKS)))
def test_planted_break_is_seen(tree, release, current, text, planted):
    assert text in current
    assert breaks_of_abi(tree, release, current.replace(text, planted))


@pytest.mark.quick
def test_program_runs_with_either_header(tree, release, current):
    for header in ((release / "tagwire.h").read_text(), current):
        assert lines_printed(tree, (release / "program.c").read_text(), header) is not None


@pytest.mark.quick
def test_flags_are_kept(tree, release):
    for line in (release / "flags.txt").read_text().splitlines():
        command, *flags = line.split()
        usage = run(tree.tagwire, command, "--help").stdout
        assert set(flags) - set(re.findall(r"[\w-]+", usage)) == set()
