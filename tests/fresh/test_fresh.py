"""The README's two commands on the working tree, in a minimal Debian that has only make.

The root gets new kernel file systems in a mount namespace of its own, and nothing of this
machine's is bound into it or changed. `user` is an ordinary user with sudo.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest
from support.build import BUILD_SECONDS, ROOT
from support.machine import run

pytestmark = pytest.mark.fresh
HERE = Path(__file__).parent
SUITES = {"12": "bookworm", "13": "trixie"}
USUAL_ACCOUNT = {"12": "user", "13": "root"}
PROXIES = "(?i)(https?|all|no)_proxy|CARGO_(HTTP|NET|REGISTR)[A-Z_]*"
# The checkout may belong to the user who called sudo.
COPY_WORKING_TREE = """
git -C "$1" -c "safe.directory=$1" ls-files -z --cached --others --exclude-standard |
    tar -C "$1" -c --null --ignore-failed-read -T - | tar -C "$2" -x --no-same-owner
"""


def pytest_generate_tests(metafunc):
    cases = []
    for case in metafunc.config.option.releases.split() or SUITES:
        release, _, account = case.partition("-")
        if release not in SUITES or account not in ("", "root", "user"):
            pytest.fail(f"there is no release {case}; try 12, 13-user or 13-root", pytrace=False)
        cases.append((release, account or USUAL_ACCOUNT[release]))
    metafunc.parametrize(("release", "account"), cases)


@pytest.fixture
def roots(pytestconfig):
    """The folder for the roots. It is not in /tmp, which may be small."""
    if os.geteuid() != 0:
        pytest.fail("making a root takes root; run it with sudo", pytrace=False)
    if not shutil.which("apt-get"):
        pytest.fail("it takes its mirrors from apt, which this machine lacks", pytrace=False)
    umask = os.umask(0o022)
    if kept := pytestconfig.option.keep_roots:
        kept.mkdir(parents=True, exist_ok=True)
        yield kept
    else:
        folder = tempfile.mkdtemp(prefix="tagwire-fresh.", dir=os.environ.get("TMPDIR", "/var/tmp"))
        os.chmod(folder, 0o711)
        yield Path(folder)
        run("rm", "-rf", "--one-file-system", folder, seconds=BUILD_SECONDS)
    os.umask(umask)


def enter(root, account, command):
    # The shell reads the proxies itself, since a failed test's command is printed.
    proxies = " ".join(f'"{name}=${name}"' for name in os.environ if re.fullmatch(PROXIES, name))
    unshare = ["unshare", "--mount", "--pid", "--ipc", "--uts", "--fork", "--kill-child"]
    with_proxies = ["sh", "-c", f'exec "$@" {proxies}', "sh"]
    run(*with_proxies, *unshare, HERE / "enter", root, account, command, seconds=2 * 3600)


def test_first_commands(roots, release, account, pytestconfig):
    root = roots / f"{release}-{account}"
    checkout = root / "tagwire"
    if not checkout.exists():
        run(HERE / "make-root", root, SUITES[release], seconds=BUILD_SECONDS)
        enter(root, "root", "useradd --create-home user")
        enter(root, "root", "! command -v update-ca-certificates || update-ca-certificates")
    # A kept root keeps what it has built, and no source that has gone since.
    run("rm", "-rf", *(it for it in checkout.iterdir() if it.name not in ("build", "target")))
    run("bash", "-o", "pipefail", "-c", COPY_WORKING_TREE, "bash", ROOT, checkout)
    enter(root, "root", f"chown -R {account}: .")
    enter(root, account, pytestconfig.option.fresh_command)
