"""check_model, check_layer and check_backprop never write a user's file, and still read them."""

import csv
import glob
import importlib
import logging
import multiprocessing
import os
import shelve
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import nn
from nn.checking.code.isolation import isolate_user_code


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working directory, with a checkpoint, a symlink, a shelf, and data in it and beside it."""
    directory = tmp_path / "project"
    (directory / "checkpoints").mkdir(parents=True)
    monkeypatch.chdir(directory)
    for name in "weights.npz", "m.pt", "checkpoints/best", "../data.txt":
        Path(name).write_text("1 2")
    Path("latest").symlink_to(directory / "checkpoints/best")
    with shelve.open("shelf") as shelf:
        shelf["w"] = "trained"
    return directory


def read_tree(directory):
    """The content and modification time of everything in and beside `directory`."""
    return {
        path: (path.lstat().st_mtime_ns, path.is_symlink(), path.is_file() and path.read_bytes())
        for path in directory.parent.rglob("*")
    }


def check_step(side_effect):
    w = np.zeros(2)

    def take_step():
        side_effect()
        w[:] -= np.cos(w)

    return nn.check_model(w, lambda: np.sin(w).sum(), step=take_step)


def write_shelf(directory):
    with shelve.open(directory / "shelf") as shelf:
        shelf["w"] = "random"


def write_database(directory):
    with closing(sqlite3.connect(directory / "log.db")) as connection:
        connection.execute("create table if not exists losses (value)")


def replace_symlink(directory):
    (directory / "latest").unlink()
    (directory / "latest").symlink_to("weights.npz")


def replace_checkpoint(directory):
    (directory / "new").write_text("random")
    os.replace(directory / "new", directory / "weights.npz")


def recreate_directory(directory):
    shutil.rmtree(directory / "checkpoints")
    os.makedirs(directory / "checkpoints/epoch")


def write_in_thread(directory):
    with ThreadPoolExecutor() as executor:
        executor.submit((directory / "m.pt").write_text, "random").result()


def save_tensor(directory):
    torch = pytest.importorskip("torch")
    torch.save(torch.zeros(1), directory / "m.pt")


WRITERS = [
    lambda directory: np.savez(directory / "weights.npz", w=[0.0]),
    lambda directory: np.zeros(2).tofile(directory / "checkpoints/best"),
    lambda directory: (directory / "latest").write_text("random"),
    lambda directory: (directory / "../data.txt").write_text("random"),
    lambda directory: os.truncate(directory / "m.pt", 0),
    write_shelf,
    write_database,
    replace_symlink,
    replace_checkpoint,
    recreate_directory,
    write_in_thread,
    pytest.param(save_tensor, marks=pytest.mark.slow),
]


@pytest.mark.parametrize("write", WRITERS)
def test_relative_write_is_redirected_and_absolute_write_is_refused(project, write):
    expected = read_tree(project)
    assert check_step(lambda: write(Path())).ok
    report = check_step(lambda: write(project))
    assert not report.ok and not report.wrong and "may not change" in str(report)
    assert read_tree(project) == expected and Path.cwd() == project


def test_layer_and_cost_function_are_isolated_too(project):
    def forward(x):
        np.savez("weights.npz", x)
        return x**2, x

    def compute_cost(thetas, X, Y, lam):
        np.savez("weights.npz", *thetas)
        return 0.0, thetas

    expected = read_tree(project)
    assert nn.check_layer(forward, lambda dout, x: 2 * x * dout, np.ones(2)).ok
    assert not nn.check_backprop(compute_cost, timeout=0).ok
    assert read_tree(project) == expected


def test_symlink_out_of_the_scratch_directory_is_not_written_through(project):
    with isolate_user_code():
        os.symlink(project / "m.pt", "weights.npz")
        with pytest.raises(PermissionError):
            Path("weights.npz").write_text("random")
        os.remove("weights.npz")
    assert Path("m.pt").read_text() == Path("weights.npz").read_text() == "1 2"


def test_relative_paths_are_read(project, monkeypatch):
    Path("local_settings.py").write_text("RATE = 7")
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    with isolate_user_code():
        assert np.loadtxt("../data.txt").tolist() == np.loadtxt("latest").tolist() == [1, 2]
        assert [Path(name).read_text() for name in glob.glob("check*/*")] == ["1 2"]
        assert Path("m.pt").is_file() and not Path("missing").exists()
        with shelve.open("shelf", "r") as shelf:
            assert shelf["w"] == "trained"
        importlib.import_module("local_settings")
    assert sys.modules.pop("local_settings").__file__ == str(project / "local_settings.py")


def test_temporary_files_are_allowed_and_processes_are_not():
    with isolate_user_code():
        with tempfile.TemporaryDirectory() as directory, tempfile.NamedTemporaryFile("w") as file:
            assert Path(directory, "a").write_text("abc") == file.write("abc") == 3
        with pytest.raises(PermissionError, match="may not start a process"):
            subprocess.run([sys.executable, "-c", ""])
        with pytest.raises(PermissionError, match="may not start a process"):
            multiprocessing.get_context("spawn").Process(target=int).start()


def test_another_thread_saves_by_an_absolute_path_and_never_into_the_scratch_directory(project):
    with ThreadPoolExecutor(1) as executor:
        executor.submit(int).result()  # starts the thread
        with isolate_user_code():
            executor.submit((project / "m.pt").write_text, "newer").result()
            with pytest.raises(PermissionError, match="another thread"):
                executor.submit(Path("weights.npz").write_text, "newer").result()
    assert Path("m.pt").read_text() == "newer"


def test_concurrent_checks_restore_the_working_directory(project):
    barrier = threading.Barrier(2)

    def run_check(_):
        barrier.wait()
        return check_step(lambda: Path("m.pt").write_text("random")).ok

    with ThreadPoolExecutor(2) as executor:
        assert all(executor.map(run_check, range(2)))
    assert Path.cwd() == project and Path("m.pt").read_text() == "1 2"


@pytest.mark.parametrize("mode", ["w", "a", "w+"])
def test_open_file_gets_no_rows_from_the_check(mode):
    with open("loss.csv", mode, newline="") as log, open("rows.csv", mode, newline="") as table:
        writer = csv.writer(table, lineterminator="\n")

        def write_rows(text="random"):
            print(text, file=log)
            writer.writerow([text])

        write_rows("before")
        assert check_step(write_rows).ok
        write_rows("after")
    assert Path("loss.csv").read_text() == Path("rows.csv").read_text() == "before\nafter\n"


@pytest.mark.parametrize("writeback", [False, True])
def test_open_shelf_is_unchanged(writeback):
    with shelve.open("shelf", writeback=writeback) as shelf:
        assert check_step(lambda: shelf.update(w=shelf["w"] + "!")).ok
    with shelve.open("shelf") as shelf:
        assert dict(shelf) == {"w": "trained"}


@pytest.mark.parametrize("mode", ["r", "c", "r+"])
def test_memory_mapped_parameters_are_unchanged_or_refused(project, mode):
    np.save("w.npy", [1.0, 2.0, 3.0])
    expected = read_tree(project)
    params = {"w": np.asarray(np.load("w.npy", mmap_mode=mode))[1:]}
    arguments = params, lambda: np.sin(params["w"]).sum(), lambda: {"w": np.cos(params["w"])}
    if mode == "r+":
        with pytest.raises(ValueError, match=r"w\.npy through a memory-mapped array"):
            nn.check_model(*arguments)
    else:
        assert nn.check_model(*arguments).ok
    assert params["w"].tolist() == [2, 3] and read_tree(project) == expected


@pytest.mark.parametrize("is_created_in_step", [False, True])
def test_logging_keeps_working(is_created_in_step):
    logger = logging.getLogger(f"training_{is_created_in_step}")

    def write_log(text="random"):
        if not logger.handlers:
            logger.addHandler(logging.FileHandler("train.log"))
        logger.warning(text)

    if not is_created_in_step:
        logger.addHandler(logging.FileHandler("train.log", delay=True))
    assert check_step(write_log).ok
    write_log("after")
    logger.handlers.pop().close()
    assert Path("train.log").read_text() == "after\n"
