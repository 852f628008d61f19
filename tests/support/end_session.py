"""Ends a job and all of its processes. conformance/harness has a link to this file."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 5.0


def end_session(leader: subprocess.Popen[bytes]) -> None:
    """End a process that was started in a new session, and whatever is left in that session."""
    # SIGTERM lets mpirun remove its shared-memory files. It gives each rank a process
    # group of its own, so survivors are found by session.
    leader.terminate()
    with suppress(subprocess.TimeoutExpired):
        leader.wait(GRACE_SECONDS)
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(ProcessLookupError, PermissionError):
            if os.getsid(int(entry.name)) == leader.pid:
                os.kill(int(entry.name), signal.SIGKILL)
    leader.wait()
