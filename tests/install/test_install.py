"""Installs this checkout, moves the tree, and uses it as a C programmer and an MPI user would."""

import os
import re
import stat
from pathlib import Path

import pytest
from support.build import ROOT, Tree, make, pkg_config
from support.machine import grep, run
from support.summary import after_eval

pytestmark = pytest.mark.xdist_group("install")
HERE = Path(__file__).parent
WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Werror"]

# Each file with its mode, and each link with its target.
FILES = """\
bin/tagwire 755
include/tagwire.h 644
lib/cmake/Tagwire/TagwireConfig.cmake 644
lib/cmake/Tagwire/TagwireConfigVersion.cmake 644
lib/libtagwire.a 644
lib/libtagwire.so -> libtagwire.so.0
lib/libtagwire.so.0 -> libtagwire.so.{version}
lib/libtagwire.so.{version} 755
lib/pkgconfig/tagwire.pc 644
lib/tagwire/openmpi-{series}/mca_coll_tagwire.so -> mca_pml_tagwire.so
lib/tagwire/openmpi-{series}/mca_osc_tagwire.so -> mca_pml_tagwire.so
lib/tagwire/openmpi-{series}/mca_pml_tagwire.so 755
lib/tagwire/openmpi/mca_if_tagwire.so 755
lib/tagwire/ucx/libtagwire-preload.so 755
lib/tagwire/ucx/libtagwire-report.so 755
lib/tagwire/ucx/libtagwire-ucp.so -> libucp.so.0
lib/tagwire/ucx/libucp.so -> libucp.so.0
lib/tagwire/ucx/libucp.so.0 755
share/doc/tagwire/LICENSE-APACHE 644
share/doc/tagwire/LICENSE-MIT 644
share/man/man1/tagwire.1 644
"""


def install(*variables, check=True):
    return make("install", "DESTDIR=", "LIBDIR=", *variables, check=check)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    umask = os.umask(0o077)
    try:
        install(f"PREFIX={folder}/first prefix")
    finally:
        os.umask(umask)
    return Tree((folder / "first prefix").rename(folder / "moved tree"))


@pytest.fixture(scope="module")
def version(moved):
    return pkg_config(moved.lib, "--modversion")[0]


@pytest.fixture
def tagwire(moved, scratch):
    """The command, by way of a link."""
    Path("link").symlink_to(moved.tagwire)
    return scratch / "link"


@pytest.fixture
def report(mpicc):
    """An MPI program that prints the library which it loaded, and the variables named to it."""
    return mpicc(HERE / "report.c")


@pytest.fixture
def library_line(moved, version):
    return f"library={moved.lib}/libtagwire.so.{version}"


@pytest.fixture
def launch(open_mpi, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_oob_tcp_if_include", "lo")
    return [open_mpi.mpirun, "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self"]


@pytest.fixture
def remote_job(tagwire, launch, open_mpi):
    # mpirun takes any address that no interface has for another host; this one is loopback.
    hosts = ["--mca", "plm_rsh_agent", "fake-ssh", "--host", "127.0.0.2:2", "-n", 2]
    network = [] if open_mpi.series == "4.1" else ["own-network"]
    return [tagwire, "run", *network, *launch, *hosts]


def dynamic_entries(tag, file):
    return re.findall(rf"\({tag}\).*\[(.*)\]", run("readelf", "--dynamic", file).stdout)


def build_with_pkg_config(lib, linking, *compiler):
    flags = pkg_config(lib, "--cflags", linking, "--libs")
    run(*compiler, *WARNINGS, HERE / "version.c", "-o", "program", *flags)


def check_cmake(prefix, version):
    run("cmake", "-S", HERE, "-B", "cmake", f"-DCMAKE_PREFIX_PATH={prefix}", seconds=300)
    run("cmake", "--build", "cmake", seconds=300)
    assert run("cmake/shared").text == run("cmake/static").text == version
    assert not [name for name in dynamic_entries("NEEDED", "cmake/static") if "tagwire" in name]


def test_tree_has_every_file(moved, version, open_mpi):
    wanted = FILES.format(version=version, series=open_mpi.series).splitlines()
    if run(ROOT / "scripts/check-verbs", check=False).status == 0:
        wanted.append("lib/tagwire/libtagwire-verbs.so 755")
    if run(ROOT / "scripts/check-ofi", check=False).status == 0:
        wanted.append("lib/tagwire/libtagwire-ofi.so 755")
    found = []
    for path in moved.root.rglob("*"):
        if path.is_symlink():
            found.append(f"{path.relative_to(moved.root)} -> {path.readlink()}")
        elif not path.is_dir():
            found.append(f"{path.relative_to(moved.root)} {stat.S_IMODE(path.stat().st_mode):o}")
    assert sorted(found) == sorted(wanted)


def test_library_has_its_soname(moved):
    assert dynamic_entries("SONAME", moved.lib / "libtagwire.so") == ["libtagwire.so.0"]


def test_library_exports_only_its_own_names(moved):
    options = ["--dynamic", "--defined-only", "--format=just-symbols"]
    symbols = run("nm", *options, moved.lib / "libtagwire.so").stdout.split()
    assert "tagwire_version" in symbols
    assert [name for name in symbols if not name.startswith(("tagwire_", "TAGWIRE_0."))] == []


def test_library_needs_only_the_c_runtime(moved):
    needed = dynamic_entries("NEEDED", moved.lib / "libtagwire.so")
    assert any(name.startswith("libc.so") for name in needed)
    runtime = r"lib(c|m|dl|rt|pthread|util|gcc_s)\.so|ld-linux|ld64"
    assert [name for name in needed if not re.match(runtime, name)] == []


def test_c99_program_links_to_the_shared_library(moved, version):
    build_with_pkg_config(moved.lib, "--shared", "cc", "-std=c99")
    assert "libtagwire.so.0" in dynamic_entries("NEEDED", "program")
    assert run("./program", env={"LD_LIBRARY_PATH": moved.lib}).text == version


def test_cxx_program_links_to_the_shared_library(moved, version):
    build_with_pkg_config(moved.lib, "--shared", "c++", "-std=c++11", "-x", "c++")
    assert run("./program", env={"LD_LIBRARY_PATH": moved.lib}).text == version


def test_c99_program_links_statically(moved, version):
    build_with_pkg_config(moved.lib, "--static", "cc", "-std=c99", "-static")
    assert dynamic_entries("NEEDED", "program") == []
    assert run("./program").text == version


def test_cmake_finds_both_libraries(moved, version):
    check_cmake(moved.root, version)


def test_destdir_and_libdir_are_honoured(scratch, launch, report, version):
    root, libdir = scratch / "package & root", f"opt/lib/{run('cc', '-dumpmachine').text}"
    install(f"DESTDIR={root}", "PREFIX=/opt", f"LIBDIR=/{libdir}")
    lib = root / libdir
    assert list(root.rglob("libtagwire.so")) == [lib / "libtagwire.so"]
    job = run(root / "opt/bin/tagwire", "run", *launch, "-n", 1, report)
    assert f"library={lib}/" in job.stdout
    build_with_pkg_config(lib, "--shared", "cc")
    assert run("./program", env={"LD_LIBRARY_PATH": lib}).text == version
    check_cmake(root / "opt", version)


def test_libdir_may_be_a_link_or_outside_the_prefix(scratch, moved):
    Path("deep/er").mkdir(parents=True)
    Path("shortcut").symlink_to("deep/er")
    install(f"PREFIX={scratch}/other prefix", f"LIBDIR={scratch}/shortcut")
    build_with_pkg_config(scratch / "shortcut", "--shared", "cc")
    assert "must be a link" in install(f"PREFIX={moved.root}", "LIBDIR=lib64", check=False).stderr
    assert not (moved.root / "lib64").exists()


def test_components_may_be_left_out(scratch, moved, open_mpi, launch, report):
    assert "MPICC=none" in install("MPICC=false", f"PREFIX={scratch}/refused", check=False).stderr
    assert not Path("refused").exists()
    # The usual stage has components, and a new one gets none.
    install("MPICC=none", f"PREFIX={scratch}/bare")
    install("MPICC=none", f"PREFIX={scratch}/fresh", f"STAGE={scratch}/stage")
    assert list(Path("stage").rglob("openmpi-*")) == []
    run("diff", "-r", "bare", "fresh")
    difference = run("diff", "-rq", moved.root, "bare", check=False).text
    assert difference == f"Only in {moved.lib}/tagwire: openmpi-{open_mpi.series}"
    job = run("bare/bin/tagwire", "run", *launch, "-n", 2, report, env={"TAGWIRE_LOG": "info"})
    assert "gets Tagwire's libucp" in job.output
    assert grep("path to .* is shm", job.output)


def test_manual_page_has_every_option(moved, tagwire):
    page = (moved.root / "share/man/man1/tagwire.1").read_text().replace("\\", "")
    commands = set(re.findall("^  ([a-z]+)  ", run(tagwire, "--help").stdout, re.MULTILINE))
    options = set()
    for command in commands - {"help"}:
        assert f".SS {command}" in page.splitlines()
        options |= set(re.findall("--[a-z]*", run(tagwire, command, "--help").stdout))
    assert options
    assert [option for option in options if option not in page] == []


def test_shell_needs_no_wrapper(tagwire, launch, report, library_line):
    lines = run(tagwire, "env", "--mpi", launch[0]).stdout
    assert run(*after_eval(lines), *launch, "-n", 1, report).output == f"{library_line}\n"


def test_module_needs_no_wrapper(moved, tagwire, launch, report, library_line):
    Path("modules").mkdir()
    module = run(tagwire, "env", "--mpi", launch[0], "--format", "module").stdout
    Path("modules/tagwire").write_text(module)
    loaded = after_eval(
        'source /usr/share/modules/init/bash; module use "$PWD/modules"; module load tagwire'
    )
    assert run(*loaded, "sh", "-c", "command -v tagwire").text == str(moved.tagwire)
    assert run(*loaded, *launch, "-n", 1, report).output == f"{library_line}\n"


def test_parameter_file_needs_no_wrapper(scratch, tagwire, launch, report, library_line):
    Path(".openmpi").mkdir()
    parameters = run(tagwire, "env", "--mpi", launch[0], "--format", "mca").stdout
    Path(".openmpi/mca-params.conf").write_text(parameters)
    assert run(*launch, "-n", 1, report, env={"HOME": scratch}).output == f"{library_line}\n"


def test_example_runs(tagwire, launch, open_mpi):
    run(open_mpi.mpicc, "-O2", *WARNINGS, ROOT / "examples/mpi_pingpong.c", "-o", "pingpong")
    assert "intact" in run(tagwire, "run", *launch, "-n", 2, "./pingpong").stdout


def test_ranks_load_the_moved_library(tagwire, launch, report, library_line):
    assert run(tagwire, "run", *launch, "-n", 1, report).text == library_line


def test_users_own_component_path_works(moved, tagwire, launch, report):
    own = ["--mca", "mca_base_component_path", "SYSTEM_DEFAULT"]
    assert f"library={moved.root}/" in run(tagwire, "run", *launch, *own, "-n", 1, report).stdout


def test_settings_reach_remote_ranks(remote_job, report, library_line):
    wanted = {
        "OMPI_MCA_pml_tagwire_transports": "self,shm",
        "OWN": "exported",
        "STARTED_BY": "fake-ssh",
        "TAGWIRE_TRANSPORTS": "self,shm",
    }
    variables = {"TAGWIRE_TRANSPORTS": "self,shm", "OWN": "exported"}
    lines = run(*remote_job, "-x", "OWN", report, *wanted, env=variables).stdout.splitlines()
    assert set(lines) == {library_line, *(f"{name}={value}" for name, value in wanted.items())}


def test_remote_ranks_obey_the_settings(remote_job, report):
    assert "tagwire" not in run(*remote_job, report).stderr.lower()
    assert "shm" in run(*remote_job, report, env={"TAGWIRE_LOG": "info"}).stderr
