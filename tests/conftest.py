import gc
import subprocess
import sys
import textwrap
import warnings
from os import environ
from pathlib import Path

import numpy as np
import pytest

import bitkin
from bitkin._utils.checks import MAX_ROWS
from bitkin.tuning.model import Model
from indexes.kinds import ROUTED_RECALL


def pytest_configure(config):
    if config.pluginmanager.hasplugin("asyncio"):  # LangChain's suite does not mark its async tests
        config.option.asyncio_mode = "auto"


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes():
    """The workers' idle BLAS and OpenMP threads would spin on each other's cores."""
    environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def routed_kinds_never_search_exactly():
    """See indexes/kinds.py. At its sizes, exact search would be the quicker."""
    plain = Model.costs

    def costs(model, data, n_eligible):
        found = plain(model, data, n_eligible)
        if model.recall != ROUTED_RECALL:
            return found
        return found._replace(exact=1e30, max_probes=MAX_ROWS, max_rows=MAX_ROWS)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Model, "costs", costs)
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def client():
    """A Dask client of two worker processes, which all of one file's tests share."""
    from bitkin.distributed import ShardedIndex

    with ShardedIndex(bitkin.BinaryIndex(8), n_workers=2) as owner:
        yield owner.client
    del owner
    # Dask's finalizers would otherwise run, and warn, in the middle of another file's test.
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        gc.collect()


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


@pytest.fixture
def docs_path(tmp_path):
    return tmp_path / "docs.db"


@pytest.fixture
def docs(docs_path):
    with bitkin.Collection(docs_path, "l2") as collection:
        yield collection
