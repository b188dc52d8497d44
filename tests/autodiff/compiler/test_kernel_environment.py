"""The kernel in threads, forked processes and unusual installations."""

import multiprocessing
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import autodiff

ROWS = np.random.default_rng(1).normal(size=(30_000, 101))  # enough work for the thread pool
COMPILED_LOSS = autodiff.jit(lambda theta, row: (autodiff.dot(theta, row[:-1]).tanh() - row[-1]) ** 2)

SCRIPT = """
import autodiff, numpy as np
theta, X = np.sin(np.arange(71 * 13)), np.cos(np.arange(40 * 71)).reshape(40, 71)
f = autodiff.jit(lambda t, x: sum(autodiff.dot(t[j::13], x) ** 2 for j in range(13)))
def check_gradient(x):
    assert np.allclose(f(theta, x)[1], (2 * x.T @ x @ theta.reshape(71, 13)).ravel())
check_gradient(X)
check_gradient(X[:1])
"""


def compute_compiled_loss(scale):
    return COMPILED_LOSS(np.full(100, scale), ROWS)[0]


def compute_expected_loss(scale):
    residuals = np.tanh(scale * ROWS[:, :-1].sum(axis=1)) - ROWS[:, -1]
    return pytest.approx((residuals**2).sum(), rel=1e-12)


def run_script(script=SCRIPT, directory=None, **variables):
    """The standard output, and the lines of standard error, of a script that must succeed."""
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=directory,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout, process.stderr.splitlines()


def copy_package(directory, *ignored_patterns):
    package = Path(autodiff.__file__).parent
    shutil.copytree(package, directory / "autodiff", ignore=shutil.ignore_patterns(*ignored_patterns))
    return directory / "autodiff/compiler/kernel/__pycache__"


def test_threads_may_share_one_compiled_function():
    scales = np.linspace(0.01, 0.3, 24)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_compiled_loss, scales)) == list(map(compute_expected_loss, scales))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_process_forked_after_a_compiled_call_works():
    compute_compiled_loss(0.1)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        actual = pool.map_async(compute_compiled_loss, [0.1, 0.2]).get(60)
    assert actual == [compute_expected_loss(0.1), compute_expected_loss(0.2)]


@pytest.mark.slow
@pytest.mark.parametrize(("is_first_call", "repeat_count"), [(False, 1000), (True, 1)])
def test_job_runs_after_the_main_thread_ends(is_first_call, repeat_count):
    script = SCRIPT.partition("check_gradient(X)")[0] if is_first_call else SCRIPT
    script += f"""
import threading
def run_job():
    threading.main_thread().join()
    check_gradient(np.tile(X, ({repeat_count}, 1)))
    print("finished")
threading.Thread(target=run_job).start()
"""
    output, error_lines = run_script(script, NUMBA_NUM_THREADS="2")
    assert output == "finished\n" and len(error_lines) <= 1, error_lines


def test_disabled_numba_uses_the_eager_engine_with_one_notice():
    [notice] = run_script(NUMBA_DISABLE_JIT="1")[1]
    assert "NUMBA_DISABLE_JIT" in notice and "eager engine" in notice


@pytest.mark.slow
def test_truncated_cache_is_rebuilt(tmp_path):
    cache_directory = copy_package(tmp_path)
    run_script(directory=tmp_path, NUMBA_CACHE_DIR="")
    paths = [*cache_directory.glob("*run_batches*.nbc"), *cache_directory.glob("*update_parameters*.nbi")]
    assert len(paths) >= 2
    for path in paths:
        os.truncate(path, path.stat().st_size // 2)
    [notice] = run_script(directory=tmp_path, NUMBA_CACHE_DIR="")[1]
    assert "compiling" in notice
    assert run_script(directory=tmp_path, NUMBA_CACHE_DIR="")[1] == []


@pytest.mark.slow
def test_unwritable_cache_works_on_a_generic_processor(tmp_path):
    # A file in place of each cache directory stops even root from writing there.
    (blocking_file := copy_package(tmp_path, "__pycache__")).touch()
    variables = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocking_file))
    script = SCRIPT + "print(autodiff.__file__)"
    output, [notice] = run_script(script, tmp_path, NUMBA_CPU_NAME="generic", **variables)
    assert output.startswith(str(tmp_path)) and "compiling" in notice
