"""A target that installs what is missing must plan the same commands before and after it has.

Otherwise it fails, or leaves something out, on its first run alone.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from support.build import ROOT
from support.machine import run


def plan(path, target):
    # Even under -n, make runs the lines that call make, so recipes get a shell that does nothing.
    make = ["make", "-C", ROOT, "-n", "--eval", "%: SHELL := /bin/true", "MAKE=/bin/true", target]
    return run("env", "-i", f"PATH={path}", f"HOME={Path.home()}", *make).stdout


@pytest.mark.quick
def test_no_recipe_depends_on_what_its_setup_installs(scratch):
    for tool in ("make", "sed"):
        Path(tool).symlink_to(shutil.which(tool))
    targets = re.findall("^([a-z0-9-]+):.* setup-", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert "run" in targets
    for target in targets:
        assert plan(scratch, target) == plan(os.environ["PATH"], target)
