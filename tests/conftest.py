import subprocess
import sys
import textwrap
from os import environ
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def samples():
    """Real files made by other programs, which the repository does not hold."""
    folder = Path(__file__).parents[2] / "shared" / "data" / "formats"
    if not folder.is_dir():
        pytest.skip("the sample files are not beside this checkout")
    return folder


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new interpreter, and returns what it printed."""

    def run(script, check=True, **variables):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=environ | variables,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stderr
        return done.stdout.strip() if check else done.stderr

    return run
