"""Builds the programs of tests/c and the C examples, and runs them, natively or under a tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from support.build import ROOT, Compiler, Tree
from support.machine import Word, grep, run

# Each example, with patterns for the lines that it must print.
EXAMPLES = {
    "tagged": ["tag 1: hello", r"tag 2: what is six times seven\?", "tag 3: 42"],
    "server": [
        *(rf"server sees client {number} at 127\.0\.0\.1:\d+" for number in (1, 2, 3)),
        "client heard: welcome",
        "server heard: thank you",
        "client 3 was turned away: .*no seats left",
    ],
    "one_sided": [
        r"visitor 10 read: what is six times seven\?",
        "target has: 42, after 10 visits",
        "refused: .* bytes 48 to 49 of a region that has 48",
    ],
    "collectives": [f"rank {rank} has the mean: 10" for rank in range(3)],
    "queue": [
        "send: done",
        "receive: done",
        "unanswered: cancelled",
        "mistake: tagwire_send: `endpoint` is zero",
        "received: hello",
    ],
    "runtime": [
        "rank 0 got 100 from rank 1 with tag 7",
        "rank 0 got 200 from rank 2 with tag 7",
        "rank 1 has the sum: 300",
        "rank 2 has the sum: 300",
    ],
}
PROGRAMS = [*EXAMPLES, *sorted(source.stem for source in (ROOT / "tests/c").glob("*.c"))]


@dataclass(frozen=True)
class Tool:
    """A checker or an emulator that a program runs under."""

    wrapper: Sequence[str] = ()
    flags: Sequence[str] = ()
    compiler: str | None = None


VALGRIND = ("valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes")
TOOLS = {
    "valgrind": Tool(
        wrapper=[
            *VALGRIND,
            "--leak-check=no",  # The harness asks for a check at the end of each case.
            "--show-leak-kinds=definite",
            "--errors-for-leak-kinds=definite",
            f"--suppressions={ROOT}/tests/c/valgrind.supp",
        ],
        flags=["-DUNDER_VALGRIND"],
    ),
    "asan": Tool(flags=["-fsanitize=address"]),
    "nehalem": Tool(["qemu-x86_64", "-cpu", "Nehalem"]),
    "aarch64": Tool(
        ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"], compiler="aarch64-linux-gnu-gcc"
    ),
    "ppc64le": Tool(
        ["qemu-ppc64le", "-L", "/usr/powerpc64le-linux-gnu"], compiler="powerpc64le-linux-gnu-gcc"
    ),
}


@dataclass(frozen=True)
class CPrograms:
    """The `c_program` fixture."""

    tree: Tree
    cc: Compiler

    def __call__(
        self, name: str, under: str | None = None, library: Path | None = None, soak: bool = False
    ) -> None:
        """`library` is a folder with another build of it, for a sanitizer or another processor."""
        __tracebackhide__ = True
        tool = TOOLS[under] if under else Tool()
        flags: list[Word] = ["-std=c11", *tool.flags]
        if library:
            flags.append(f"-L{library}")
        elif name.startswith("static_"):
            flags += [self.tree.lib / "libtagwire.a", "-lm", "-ldl"]
        source = ROOT / ("examples" if name in EXAMPLES else "tests/c") / f"{name}.c"
        compiler = self.cc.using(tool.compiler) if tool.compiler else self.cc
        program = compiler(source, *flags, *self.tree.flags())

        variables: dict[str, Word] = {
            "LD_LIBRARY_PATH": library or self.tree.lib,
            # What malloc keeps for each thread would count as heap in use.
            "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
        }
        if under:  # harness.h skips what valgrind or qemu cannot do.
            variables["UNDER"] = tool.wrapper[0].split("-")[0] if tool.wrapper else ""
        if soak:
            variables["SOAK"] = 1
        outcome = run(*tool.wrapper, program, env=variables, seconds=900 if under or soak else 120)
        for line in EXAMPLES.get(name, []):
            assert grep(f"^{line}$", outcome.output), f"no line matches: {line}"
