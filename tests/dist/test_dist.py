"""Uses what `make dist` built, and a clone of the last commit, as a new user would."""

import os
import re
from functools import partial
from pathlib import Path

import pytest
from support.build import BUILD_SECONDS, ROOT, pkg_config
from support.machine import grep, run
from support.namespaces import private_namespaces
from support.open_mpi import OpenMpi

pytestmark = pytest.mark.dist
DIST = ROOT / "build/dist"
TAGGED = ROOT / "examples/tagged.c"
# Messages, one-sided access and collectives each have a component. The values are numbers of ranks.
JOBS = {"examples/mpi_pingpong.c": 2, "mpi-tests/rma_locks.c": 4, "mpi-tests/collectives.c": 2}
build = partial(run, seconds=BUILD_SECONDS)

RUST_PROGRAM = """\
fn main() -> tagwire::Result<()> {
    let worker = tagwire::Context::new(tagwire::Settings::from_env()?).worker()?;
    worker.send(worker.connect(worker.address())?.id(), 7, b"hello")?;
    let mut text = [0; 5];
    worker.receive(tagwire::Selector::key(7), &mut text, std::time::Duration::from_secs(9))?;
    println!("{}", text.escape_ascii());
    Ok(())
}
"""


@pytest.fixture(autouse=True)
def new_user(monkeypatch):
    for name in ("LD_LIBRARY_PATH", "CARGO_TARGET_DIR", "LIBDIR", "DESTDIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def try_out(mpicc, open_mpi):
    """`try_out(prefix)` runs an MPI job, a C program and a C++ program on an installed tree."""

    def use(prefix, libdir="lib"):
        prefix, pingpong = Path(prefix).absolute(), mpicc(ROOT / "examples/mpi_pingpong.c")
        launch = [open_mpi.mpirun, "--allow-run-as-root", "--oversubscribe", "-n", 2, pingpong]
        variables = {"TAGWIRE_LOG": "info", "OMPI_MCA_oob_tcp_if_include": "lo"}
        said = run(prefix / "bin/tagwire", "run", *launch, env=variables).output
        for line in ("gets the component", "path to rank 1 .* is shm", "intact"):
            assert grep(line, said)
        lib = prefix / libdir
        flags, found = pkg_config(lib, "--cflags", "--libs"), {"LD_LIBRARY_PATH": lib}
        run("cc", TAGGED, "-o", "c-program", *flags)
        run("c++", "-x", "c++", ROOT / "tests/install/version.c", "-o", "cxx-program", *flags)
        assert grep("^tag 3: 42$", run("./c-program", env=found).stdout)
        assert [run("./cxx-program", env=found).text] == pkg_config(lib, "--modversion")

    return use


@pytest.fixture(params=["4.1", "5.0"])
def each_open_mpi(request, open_mpi):
    """MPICC's Open MPI for its own series, and conda-forge's for the other."""
    if request.param == open_mpi.series:
        return open_mpi
    prefix = build(ROOT / "scripts/conda-open-mpi", request.param).text
    return OpenMpi(f"{prefix}/bin/mpicc", f"{prefix}/bin/mpirun", request.param)


@pytest.fixture(params=["archive", "deb"])
def package(request):
    """The prefix of a binary package that is unpacked outside the checkout."""
    if request.param == "archive":
        unpack("tagwire-*-linux-*.tar.gz", "un packed")
        return Path("un packed").absolute()
    run("dpkg-deb", "--extract", built("tagwire_*.deb"), "package")
    return Path("package/usr").absolute()


def built(pattern):
    files = list(DIST.glob(pattern))
    assert len(files) == 1, f"make dist builds one {pattern}"
    return files[0]


def unpack(pattern, folder):
    Path(folder).mkdir()
    run("tar", "-xf", built(pattern), "--strip-components", 1, "-C", folder, seconds=300)


def test_archive(try_out):
    unpack("tagwire-*-linux-*.tar.gz", "un packed")
    try_out("un packed")


def test_package_runs_jobs_on_each_open_mpi(package, each_open_mpi):
    with private_namespaces() as alone:
        alone.run("ip", "link", "set", "lo", "up")
        for source, ranks in JOBS.items():
            run(each_open_mpi.mpicc, ROOT / source, "-o", "job", "-lm", env={"OMPI_CC": "cc"})
            job = [each_open_mpi.mpirun, "--allow-run-as-root", "--oversubscribe", "-n", ranks]
            command = [package / "bin/tagwire", "run", *job, "./job"]
            said = alone.run(*command, env={"TAGWIRE_LOG": "info"}, seconds=120).output
            assert grep(f"gets the component for Open MPI {each_open_mpi.series}", said)
            assert grep("path to rank 1 .* is shm", said)


def test_package_has_both_plugins(package):
    variables = {"TAGWIRE_TRANSPORTS": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    info = run(package / "bin/tagwire", "info", env=variables | {"TAGWIRE_DEVICES": "lo"}).stdout
    assert grep("^  ofi .* on lo +usable$", info)
    # Only a host with an adapter loads the other.
    needs = run("ldd", "-r", package / "lib/tagwire/libtagwire-verbs.so").output
    assert grep("libibverbs.* => /", needs) and not grep("not found|undefined", needs)


def test_package_searches_no_folder_of_the_building_machine(package):
    entries = run("readelf", "--dynamic", *package.rglob("*.so"), package / "bin/tagwire").stdout
    folders = ":".join(re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", entries)).split(":")
    assert {folder.split("/")[0] for folder in folders} == {"$ORIGIN"}


def test_archive_needs_only_glibc_2_28(scratch):
    unpack("tagwire-*-linux-*.tar.gz", "tree")
    binaries = [it for it in Path("tree").rglob("*") if it.is_file() and os.access(it, os.X_OK)]
    needs = run("readelf", "--wide", "--dynamic", "--version-info", *binaries).stdout
    versions = re.findall(r"GLIBC_([\d.]+)", needs)
    assert max(tuple(map(int, version.split("."))) for version in versions) <= (2, 28)
    assert not grep("NEEDED.*(cuda|numa)", needs)

    run(DIST / "work/cc", "-Itree/include", TAGGED, "-o", "old-program", "-Ltree/lib", "-ltagwire")
    old = Path(build(ROOT / "scripts/old-glibc").text) / "lib64"
    # This system's libgcc_s needs its own C library.
    build("micromamba", "create", "-y", "-q", "-p", scratch / "gcc", "-c", "conda-forge", "libgcc")
    on_old = [old / "ld-2.28.so", "--library-path", f"{old}:tree/lib:gcc/lib"]
    assert grep("^tag 3: 42$", run(*on_old, "./old-program").stdout)
    assert grep("shm .* usable$", run(*on_old, "tree/bin/tagwire", "info").stdout)


def test_debian_package(try_out):
    run("dpkg-deb", "--extract", built("tagwire_*.deb"), "package")
    try_out("package/usr", f"lib/{run('cc', '-print-multiarch').text}")


def test_clone(scratch, try_out):
    run("git", "clone", "-q", ROOT.as_uri(), "clone")
    build("make", "-C", "clone", "install", f"PREFIX={scratch}/from clone")
    try_out("from clone")


def test_source_archive_builds_with_no_network(scratch, try_out):
    unpack("tagwire-*-source.tar.gz", "source")
    install = ["make", "-C", "source", "install", f"PREFIX={scratch}/built"]
    build("unshare", "--map-current-user", "--net", *install, env={"CARGO_HOME": scratch / "none"})
    try_out("built")


def test_rust_program_uses_the_crate_by_its_git_url(scratch):
    run("cargo", "new", "--vcs", "none", "user")
    build("cargo", "add", "tagwire", "--git", ROOT.as_uri(), cwd=scratch / "user")
    Path("user/src/main.rs").write_text(RUST_PROGRAM)
    assert build("cargo", "run", "--quiet", cwd=scratch / "user").text == "hello"
