"""Jobs of Debian's Open MPI, MPICH and OSHMEM under `tagwire run`.

Each must find Tagwire however it is started, see what it sees without it, or else say why not.
"""

import re
import shlex
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from support.machine import grep, run
from support.summary import TWO_HYDRA_HOSTS, after_eval, off_tagwire, on_tagwire

pytestmark = pytest.mark.usefixtures("tree", "on_loopback")
HERE = Path(__file__).parent
HYDRA = ("mpirun.mpich", *TWO_HYDRA_HOSTS)
RUN = ("tagwire", "run")
SCRIPT = (*RUN, "sh", "-c")


@pytest.fixture
def ompi(mpicc, open_mpi):
    """Puts host.c here as ./ompi, and gives Open MPI's launcher."""
    Path("ompi").symlink_to(mpicc(HERE / "host.c"))
    return open_mpi.mpirun


@pytest.fixture
def mpich(cc):
    """Puts host.c here as ./mpich."""
    Path("mpich").symlink_to(cc.using("mpicc.mpich")(HERE / "host.c"))


@pytest.fixture
def remote(open_mpi):
    """The start of a shell's line that launches one rank here and one on another host."""
    # mpirun takes any address that no interface has for another host; this one is loopback.
    line = f"{open_mpi.mpirun} --mca plm_rsh_agent fake-ssh --host localhost:1,127.0.0.2:1 -n 2"
    return line if open_mpi.series == "4.1" else f"own-network {line}"


@pytest.fixture
def series4(open_mpi):
    if open_mpi.series != "4.1":
        pytest.skip("it needs Debian's Open MPI 4.1")


def site_file(name, *lines):
    """The variable that gives Open MPI a new folder of site files, with these lines in that one."""
    folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
    (folder / "openmpi-default-hostfile").touch()
    (folder / "openmpi-mca-params.conf").write_text(
        "btl = ^uct,openib,ofi\nmtl = ^ofi\nosc = ^ucx\nmca_base_component_show_load_errors = 0\n"
    )
    with (folder / f"openmpi-mca-{name}.conf").open("a") as file:
        file.writelines(f"{line}\n" for line in lines)
    return {"OPAL_SYSCONFDIR": folder}


def preload_with_libm():
    return f"{run(*RUN, 'printenv', 'LD_PRELOAD').text}:libm.so.6"


def test_mpich_ranks_share_their_host(mpich):
    assert run(*RUN, "mpirun.mpich", "-n", 3, "./mpich").text == "3 ranks"


@pytest.mark.parametrize(("ranks", "mode"), [(2, "listen"), (3, "aside")])
def test_mpich_on_one_host_gets_the_line_only_if_it_sent_nothing(mpich, ranks, mode):
    job = run(*RUN, "mpirun.mpich", "-n", ranks, "./mpich", mode, env={"TAGWIRE_SUMMARY": "on"})
    assert ("sent in all" in job.stderr) != ("did not use" in job.stderr)


def test_program_that_links_tagwire_gets_no_line(tree, mpicc, open_mpi):
    linking = [f"-L{tree.lib}", f"-Wl,--no-as-needed,-rpath,{tree.lib}", "-ltagwire"]
    Path("direct").symlink_to(mpicc(HERE / "host.c", *linking))
    job = run(*SCRIPT, f"{open_mpi.mpirun} --mca pml ob1 -n 2 ./direct listen")
    assert job.output == "2 ranks\n"


def test_open_mpi_outside_the_global_scope_gets_the_component(mpicc, open_mpi):
    """Python's modules load their libraries so."""
    module = mpicc(HERE / "host.c", "-shared", "-fPIC", name="module.so")
    code = """import ctypes, sys
ctypes.CDLL(sys.argv[1]).main(2, (ctypes.c_char_p * 3)(b"module", b"listen", None))"""
    job = on_tagwire("2 ranks", *RUN, open_mpi.mpirun, "-n", 2, "python3", "-c", code, module)
    assert grep("^tagwire: rank 1 .* sent to rank 0", job.stderr)


@pytest.mark.parametrize(
    ("device", "netmod"), [("ch4:ofi ucx", "ucx"), ("ch4:ofi", "none"), ("ch3:nemesis", "none")]
)
def test_mpich_is_asked_for_ucx_only_where_it_has_that(cc, device, netmod):
    assert run(*RUN, cc(HERE / "netmods.c", "-rdynamic", f'-DDEVICE="{device}"')).text == netmod


def test_either_mpi_runs_behind_a_script(ompi, mpich):
    script = f"{ompi} -n 2 ./ompi && {shlex.join(HYDRA)} ./mpich listen"
    job = on_tagwire("2 ranks\n2 ranks", *SCRIPT, script)
    assert set(re.findall("^tagwire: ([a-z]*)", job.stderr, re.MULTILINE)) == {"process", "rank"}


def test_wrapper_may_be_inside_the_launcher(ompi, mpich):
    on_tagwire("2 ranks", *HYDRA, *RUN, "./mpich", "listen")
    on_tagwire("2 ranks", ompi, "-n", 2, *RUN, "./ompi")


def test_lines_of_env_serve_either_mpi_and_run_accepts_them(ompi, mpich):
    shell = after_eval(run("tagwire", "env", "--mpi", "mpirun.mpich").stdout)
    on_tagwire("2 ranks", *shell, *RUN, ompi, "-n", 2, "./ompi")
    # This shell has not loaded Tagwire, so nothing puts LD_PRELOAD back.
    shell = after_eval(f"{shell[-1]}\nexport LD_PRELOAD=libm.so.6")
    on_tagwire("2 ranks", *shell, ompi, "-n", 2, "./ompi")
    on_tagwire("2 ranks", *shell, *HYDRA, "./mpich", "listen")


def test_sanitized_programs_run(cc):
    Path("sanitized").symlink_to(cc.using("mpicc.mpich")(HERE / "host.c", "-fsanitize=address"))
    script = f"ASAN_OPTIONS=halt_on_error=1 {shlex.join(HYDRA)} ./sanitized listen"
    on_tagwire("2 ranks", *SCRIPT, script)


PRELOADERS = {
    "shell": "LD_PRELOAD=libm.so.6",
    "env": "env LD_PRELOAD=libm.so.6",
    "genv": "mpirun.mpich -launcher-exec fake-ssh -iface lo -hosts 127.0.0.2"
    " -genv LD_PRELOAD libm.so.6",
    "x": "{remote} -x LD_PRELOAD=libm.so.6",
    "list-option": "{remote} --mca mca_base_env_list 'A=1;LD_PRELOAD=libm.so.6;B=2'",
    "list-variable": "OMPI_MCA_mca_base_env_list=LD_PRELOAD=libm.so.6 {remote}",
}


@pytest.mark.parametrize("way", PRELOADERS)
def test_users_own_preload_joins_tagwires(remote, way):
    job = run(*SCRIPT, f"{PRELOADERS[way].format(remote=remote)} printenv LD_PRELOAD")
    assert set(job.stdout.splitlines()) == {preload_with_libm()}


def test_launchers_option_outranks_the_environment(remote):
    options = "-x TAGWIRE_LOG=off -x ASAN_OPTIONS=verbosity=0"
    script = f"{remote} {options} printenv TAGWIRE_LOG ASAN_OPTIONS TAGWIRE_DEVICES"
    lines = run(*SCRIPT, script, env={"TAGWIRE_LOG": "warn"}).stdout.splitlines()
    assert Counter(lines) == {"lo": 2, "off": 2, "verify_asan_link_order=0:verbosity=0": 2}


@pytest.mark.parametrize("way", ["execl", "execlp", "execle", "system", "popen"])
def test_preload_is_kept_however_a_program_is_started(cc, way):
    assert run(*RUN, cc(HERE / "starter.c"), way).text == preload_with_libm()


def test_open_mpi_outside_the_global_scope_reads_its_list(series4):
    code = """import ctypes
read = ctypes.CDLL(None).mca_base_var_process_env_list
ctypes.CDLL("libmpi.so.40")
requests = ctypes.POINTER(ctypes.c_char_p)()
print(read(b"SITE=yes", ctypes.byref(requests)), requests[0].decode())"""
    assert run(*RUN, "python3", "-c", code).text == "0 SITE=yes"


def test_ranks_on_other_hosts_get_libucp_beside_a_sites_list(remote):
    site = site_file("params", "mca_base_env_list = SITE=yes")
    printed = run(*SCRIPT, f"{remote} printenv SITE LD_PRELOAD", env=site).stdout
    assert len(grep("^yes$", printed)) == len(grep("libtagwire-ucp", printed)) == 2


def test_oshmem_gets_libucp(series4, cc):
    program = cc.using("oshcc")(HERE / "shmem.c")
    # Debian's OSHMEM crashes at its end with its memory hooks on, on UCX too.
    no_hooks = {"OMPI_MCA_memory": "^patcher"}
    job = on_tagwire("2 ranks", *RUN, "oshrun", "-n", 2, program, env=no_hooks)
    assert grep("^tagwire: process .* sent to .* one-sided", job.stderr)


def test_every_name_of_libucp_is_tagwires(cc):
    rpath = f"-Wl,--disable-new-dtags,-rpath,/usr/lib/{run('cc', '-print-multiarch').text}"
    program = cc(HERE / "by_name.c", "-lucp", "-ldl", rpath)
    assert run(program, check=False).text != "1.22.0"
    assert run(*RUN, program).text == "1.22.0"


def test_monitoring_counts_messages_and_accesses(ompi):
    monitor = "--mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 1 -n 2".split()
    stock = run(ompi, "--mca", "pml", "ob1,monitoring", *monitor, "./ompi", "listen")
    job = run(*RUN, ompi, *monitor, "./ompi", "listen", env={"TAGWIRE_SUMMARY": "on"})
    assert grep("rank 1 .* sent to rank 0", job.stderr)
    assert grep("^E", job.stdout) == grep("^E", stock.stdout) != []
    job = run(*RUN, ompi, "--mca", "pml", "tagwire,monitoring", *monitor, "./ompi", "put")
    assert grep("^S\t1\t0\t4 bytes", job.stdout)


def test_sites_component_path_is_kept(cc, ompi):
    Path("site").symlink_to(cc(HERE / "site.c", "-shared", "-fPIC", name="mca_hook_site.so").parent)
    path = f"mca_base_component_path = {Path.cwd()}/site:SYSTEM_DEFAULT"
    # Debian 13's mpirun gives the ranks PMIx's path in this variable, with or without Tagwire.
    variable = "OMPI_MCA_mca_base_component_path"
    site = site_file("params", path, "pml = ob1")
    on_tagwire("2 ranks", *RUN, ompi, "-n", 2, "env", "-u", variable, "./ompi", env=site)
    Path("site-was-loaded").unlink()
    script = f"{ompi} -n 2 env {variable}=site:SYSTEM_DEFAULT ./ompi"
    on_tagwire("2 ranks", *SCRIPT, script, env=site_file("params"))
    assert Path("site-was-loaded").exists()


def test_btls_stay_on_only_where_cuda_needs_them(series4, cc, ompi):
    def starts_of_tcp(**variables):
        verbose = {
            "OMPI_MCA_btl_base_verbose": 10,
            "OMPI_MCA_mca_base_component_show_load_errors": 0,
        }
        job = run(*RUN, ompi, "-n", 1, "./ompi", env=verbose | variables)
        return len(grep("initializing btl component tcp", job.stderr))

    cuda = cc(HERE / "site.c", "-shared", "-fPIC", "-DAS_IF_CUDA_AWARE", name="mca_if_cuda.so")
    assert starts_of_tcp() == 0
    assert starts_of_tcp(OMPI_MCA_mca_base_component_path=f"{cuda.parent}:SYSTEM_DEFAULT") == 1


def test_another_pml_in_a_script_gets_one_line(ompi):
    script = f"{ompi} --mca pml ob1 -n 3 ./ompi listen"
    off_tagwire("2 ranks", "Open MPI was given `pml ob1`", *SCRIPT, script)


def test_sites_override_wins_and_gets_one_line(ompi):
    reason = "Open MPI was given `pml ob1` by the site's override file"
    site = site_file("params-override", "pml = ob1")
    off_tagwire("2 ranks", reason, *RUN, ompi, "-n", 2, "./ompi", env=site)


def test_nothing_needs_static_tls(tree):
    for folder in ("ucx", "openmpi"):
        libraries = set((tree.lib / "tagwire" / folder).glob("*.so"))
        # The recorder is only ever preloaded, and the loader makes room for all such libraries.
        libraries -= {tree.lib / "tagwire/ucx/libtagwire-report.so"}
        assert "STATIC_TLS" not in run("readelf", "--dynamic", *libraries).stdout
