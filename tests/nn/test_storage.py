"""Model files and data files: exact round trips, files typed by hand, and damaged ones."""

import errno
import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.io import savemat
from scipy.sparse import csc_array

import nn
from nn.storage import load_data

THETAS = [[[1, 2, 3], [4, 5, 6]], [[7, 8, 9]]]
MODEL = {"activations": ["tanh", "sigmoid"], "thetas": THETAS}
X = np.arange(8.0).reshape(4, 2)
THREE_CLASSES = nn.MLP([2, 3])


def list_thetas(net):
    return [theta.tolist() for theta in net.theta.values()]


def read_data(path):
    return load_data(path, THREE_CLASSES)


def write_arrays(path, **arrays):
    with path.open("wb") as file:
        savemat(file, arrays) if path.suffix.lower() == ".mat" else np.savez(file, **arrays)
    return path


def assert_rejected(read, path, cause=None, error=ValueError):
    """One line that names the file and the cause."""
    with pytest.raises(error, match=cause) as error_info:
        read(path)
    assert str(path) in str(error_info.value)
    assert "\n" not in str(error_info.value)


# Saving.


@given(
    weights=st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=12, max_size=12),
    hidden=st.lists(st.sampled_from(["sigmoid", "tanh", "relu", "linear"]), min_size=2, max_size=2),
    output=st.sampled_from(["sigmoid", "softmax", "linear"]),
)
def test_a_saved_network_loads_bit_for_bit(tmp_path_factory, weights, hidden, output):
    net, path = nn.MLP([1, 1, 2, 2], hidden, output), tmp_path_factory.getbasetemp() / "round trip θ.json"
    net.roll(weights)
    net.save(str(path))
    loaded = nn.load(str(path))
    assert (loaded.sizes, loaded.activations) == ([1, 1, 2, 2], [*hidden, output])
    assert loaded.unroll().tobytes() == np.array(weights).tobytes()


def test_a_saved_file_is_plain_json_with_a_row_of_theta_to_a_line(tmp_path):
    nn.MLP.from_theta(THETAS, "tanh").save(path := tmp_path / "net.json")
    assert json.loads(path.read_bytes()) == {"format": 1, **MODEL}
    assert "[4.0, 5.0, 6.0]" in map(str.strip, path.read_text().splitlines())
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_from_version_0_1_loads_and_is_saved_again_unchanged(tmp_path):
    original_path = Path(__file__).parent / "released_files" / "model_format_1.json"
    net = nn.load(original_path)
    assert list_thetas(net) == [[[0.1, -0.25, 1 / 3], [1e-20, 2, -7.5]], [[0.5, -1, 1], [0, 0.3, -0.7]]]
    assert (net.activations, net.has_bias) == (["tanh", "softmax"], True)
    assert net.feature_names is net.class_names is None
    net.save(path := tmp_path / "net.json")
    assert path.read_text() == original_path.read_text()


@pytest.mark.parametrize(
    "entry", [{"feature_names": ["größe", '"a\\b"\n']}, {"class_names": ["no", "Yes"]}, {"bias": False}]
)
def test_names_or_missing_biases_are_saved_in_format_2(tmp_path, entry):
    net = nn.MLP([2, 1], bias=entry.get("bias", True))
    net.feature_names, net.class_names = entry.get("feature_names"), entry.get("class_names")
    net.save(path := tmp_path / "net.json")
    model = {"format": 2, "activations": ["sigmoid"], "thetas": list_thetas(net)}
    assert json.loads(path.read_bytes()) == model | entry
    loaded = nn.load(path)
    assert_array_equal(loaded.unroll(), net.unroll())
    assert [loaded.feature_names, loaded.class_names] == [
        names and tuple(names) for names in (net.feature_names, net.class_names)
    ]


@pytest.fixture
def old_file(tmp_path):
    """A model file that the test must leave intact, with nothing new beside it."""
    path = tmp_path / "net.json"
    path.write_text(json.dumps(MODEL))
    yield path
    assert path.read_text() == json.dumps(MODEL)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("view", "name"), [("explain", "a.md"), ("draw", "a.svg"), ("explore", "a.html")])
def test_a_failed_save_of_any_view_leaves_the_old_file_intact(view, name, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert_rejected(getattr(nn, view)(nn.backprop(nn.MLP([1, 1]), [1], [1])).save, path, "No space", OSError)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="this system has no named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        nn.MLP.from_theta([[[1, 2]]]).save(path)
        assert json.load(reader)["thetas"] == [[[1, 2]]] and path.is_fifo()


def test_a_tilde_means_the_home_directory_in_saving_and_in_loading(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    nn.MLP.from_theta([[[1, 2]]]).save("~/net.json")
    assert (tmp_path / "net.json").exists() and nn.load("~/net.json").unroll().tolist() == [1, 2]


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_a_full_disk_leaves_the_old_file_intact(old_file, monkeypatch, step):
    def raise_disk_full(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, step, raise_disk_full)
    assert_rejected(nn.MLP([2, 1]).save, old_file, "No space left", OSError)


def test_weights_that_are_not_finite_are_not_saved(old_file):
    net = nn.MLP([2, 1])
    net.weight(1, 1, 2).data = float("nan")
    assert_rejected(net.save, old_file, "Theta1 has NaN")


def test_a_users_activation_is_not_saved_even_under_a_built_in_name(old_file):
    def sigmoid(z):
        return z * z

    assert_rejected(nn.MLP([2, 2, 1], sigmoid).save, old_file, "your own")


def test_json_is_not_saved_under_a_mat_name(old_file):
    assert_rejected(nn.MLP([2, 1]).save, old_file.with_suffix(".MAT"), r"\.json")


def test_saving_into_a_missing_directory_names_the_file(tmp_path):
    assert_rejected(nn.MLP([2, 1]).save, tmp_path / "missing" / "net.json", error=FileNotFoundError)


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX links and permissions")
def test_saving_over_a_file_keeps_its_permissions_and_links(tmp_path):
    path, link = tmp_path / "net.json", tmp_path / "latest.json"
    path.touch(mode=0o600)
    link.symlink_to(path)
    nn.MLP.from_theta(THETAS).save(link)
    assert list_thetas(nn.load(path)) == THETAS
    assert path.stat().st_mode & 0o777 == 0o600


# Model files typed by hand.


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_from_any_editor_loads(tmp_path, encoding, newline):
    path = tmp_path / "net.txt"
    path.write_text(json.dumps(MODEL, indent="\t") + "\n\n", encoding=encoding, newline=newline)
    net = nn.load(path)
    assert (net.activations, list_thetas(net)) == (["tanh", "sigmoid"], THETAS)


def test_keys_and_names_match_in_any_letter_case(tmp_path):
    path = tmp_path / "NET.JSON"
    path.write_text(json.dumps({"Format": 1, "Activations": ["ReLU", "SOFTMAX"], "THETAS": THETAS}))
    assert nn.load(path).activations == ["relu", "softmax"]


INVALID_MODELS = {
    "newer format": ({**MODEL, "format": 4, "layers": []}, "format 4"),
    "format as text": ({**MODEL, "format": "2"}, "the numbers 1 to 3"),
    "too few names": ({**MODEL, "feature_names": ["a"]}, "1 names, but there are 2 inputs"),
    "too many classes": ({**MODEL, "class_names": list("abc")}, "3 names, but there are 1 outputs"),
    "names as text": ({**MODEL, "feature_names": "ab"}, "list of strings"),
    "bias as text": ({**MODEL, "bias": "no"}, "true or false"),
    "biases that are not zero": ({**MODEL, "bias": False}, "zero biases"),
    "unknown key": ({**MODEL, "lambda": 1}, "unknown key 'lambda'"),
    "no thetas": ({"activations": ["tanh"]}, "'thetas' is missing"),
    "no activations": ({"thetas": THETAS}, "'activations' is missing"),
    "no object": (THETAS, "JSON object"),
    "too few activations": ({**MODEL, "activations": ["tanh"]}, "each of the 2"),
    "one activation for all": ({**MODEL, "activations": "tanh"}, "a list with one name"),
    "unknown activation": ({**MODEL, "activations": ["tanh", "sigmiod"]}, "'sigmiod'"),
    "hidden softmax": ({**MODEL, "activations": ["softmax", "tanh"]}, "output layer only"),
    "no bias column": ({**MODEL, "thetas": [THETAS[0], [[8, 9]]]}, "Theta2 has 2 columns, but needs 3"),
    "a bare row": ({**MODEL, "thetas": [THETAS[0], [7, 8, 9]]}, "Theta2 must be a matrix"),
    "a short row": ({**MODEL, "thetas": [[[1, 2, 3], [4, 5]], THETAS[1]]}, "Theta1.*row 1 has 2"),
    "text": ({**MODEL, "thetas": [THETAS[0], [[7, "8", 9]]]}, "Theta2.*'8' at row 0, column 1"),
    "null": ({**MODEL, "thetas": [THETAS[0], [[7, None, 9]]]}, "Theta2.*missing.*row 0, column 1"),
    "infinity": ({**MODEL, "thetas": [THETAS[0], [[7, np.inf, 9]]]}, "Theta2.*infinite"),
    "a typeset minus": ('{"thetas": [[[1, −2]]]}', "as in -0.5.*column 18"),
    "a trailing comma": ('{\n"thetas": [[[1, 2,]]]}', "line 2"),
    "a key twice": ('{"thetas": [], "Thetas": []}', "twice"),
    "deep nesting": ("[" * 100_000, "not valid JSON"),
}


@pytest.mark.parametrize("name", INVALID_MODELS)
def test_an_invalid_model_file_gets_one_line_with_the_file_and_the_cause(tmp_path, name):
    model, cause = INVALID_MODELS[name]
    path = tmp_path / "net.json"
    path.write_text(model if isinstance(model, str) else json.dumps(model))
    assert_rejected(nn.load, path, cause)


# The course's .mat files.


@pytest.mark.parametrize(("name", "prefix"), [("w.mat", "Theta"), ("W.MAT", "theta")])
def test_a_mat_file_loads_in_the_order_of_its_numbers_and_is_all_sigmoid(tmp_path, name, prefix):
    arrays = {f"{prefix}{l}": [[l, -l]] for l in range(11, 0, -1)}
    net = nn.load(write_arrays(tmp_path / name, X=X, **arrays))
    assert list_thetas(net) == [[[l, -l]] for l in range(1, 12)]
    assert net.activations == ["sigmoid"] * 11


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"X": X}, "no variable Theta1, only: X"),
        ({"Theta1": THETAS[0], "Theta3": THETAS[1]}, "no variable Theta2"),
        ({"Theta1": THETAS[0], "Theta2": [[7], [8], [9]]}, "Theta2 has 1 column"),
        ({"Theta1": "weights"}, "Theta1 has the text"),
    ],
)
def test_an_invalid_mat_file_gets_one_line_with_the_file_and_the_cause(tmp_path, arrays, cause):
    assert_rejected(nn.load, write_arrays(tmp_path / "w.mat", **arrays), cause)


@pytest.mark.parametrize(
    "header",
    [
        b"# Created by Octave 9.4.0\n# name: Theta1\n# type: matrix\n",
        b"Octave-1-L\x00\x06\x00\x00\x00Theta1",
        b" 1.00000000e+00 2.00000000e+00\n",
        b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM",
        b"\x89HDF\r\n\x1a\n",
    ],
)
def test_an_unsupported_mat_format_gets_the_remedy(tmp_path, header):
    (path := tmp_path / "w.mat").write_bytes(header.ljust(512))
    for read in (nn.load, read_data):
        assert_rejected(read, path, "not a supported .mat format.*-v7$")


def test_an_oversized_model_is_rejected_before_it_is_parsed(tmp_path):
    (path := tmp_path / "net.json").write_text('{"thetas": [[[' + "0," * 4_000_000 + "not JSON")
    assert_rejected(nn.load, path, "about 4,000,000 weights, over the limit")
    savemat(path := tmp_path / "w.mat", {"Theta1": np.zeros((1000, 1001), np.uint8)})
    path.write_bytes(path.read_bytes()[:-1000])
    assert_rejected(nn.load, path, "1,001,000 weights, over the limit")


def test_a_long_list_of_sizes_is_abbreviated_in_the_error():
    with pytest.raises(ValueError, match=r"^sizes \[100, [\d, ]{,40}\.\.\.\] need"):
        nn.MLP([100] * 5000)


# Data files.

data_files = pytest.mark.parametrize("name", ["d.mat", "d.npz", "D.MAT", "D.NPZ"])


@data_files
@pytest.mark.parametrize(
    "y",
    [
        [2, 0, 1, 0],
        [[3], [1], [2], [1]],
        [30.0, 10.0, 20.0, 10.0],
        ["c", "a", "b", "a"],
        np.eye(3)[[2, 0, 1, 0]],
    ],
    ids=["from 0", "column from 1", "any numbers", "names", "targets"],
)
def test_y_is_targets_if_as_wide_as_the_output_and_else_labels(tmp_path, name, y):
    actual_X, actual_Y = read_data(write_arrays(tmp_path / name, X=X, y=y))
    assert_array_equal(actual_X, X)
    assert_array_equal(actual_Y, np.eye(3)[[2, 0, 1, 0]])


def test_labels_in_a_cell_array_load(tmp_path):
    path = write_arrays(tmp_path / "d.mat", X=X, y=np.array(["cow", "a", "bee", "a"], dtype=object))
    assert read_data(path)[1].argmax(axis=1).tolist() == [2, 0, 1, 0]


@data_files
def test_text_labels_that_spell_numbers_are_read_as_numbers(tmp_path, name):
    for y, columns in (["10", "2", "1", "2"], [2, 1, 0, 1]), (["3", "2", "2", "3"], [2, 1, 1, 2]):
        assert read_data(write_arrays(tmp_path / name, X=X, y=y))[1].argmax(axis=1).tolist() == columns


@data_files
@pytest.mark.parametrize(
    ("class_names", "y", "expected"),
    [
        (("cow", "ant", "emu"), ["ant", "cow", "ant", "ant"], np.eye(3)[[1, 0, 1, 1]]),
        (("7", "3", "5"), [3, 7, 3, 3], np.eye(3)[[1, 0, 1, 1]]),
        (("no", "yes"), ["yes", "no", "no", "yes"], [[1], [0], [0], [1]]),
    ],
)
def test_labels_are_matched_to_the_networks_class_names(tmp_path, name, class_names, y, expected):
    net = nn.MLP([2, len(expected[0])])
    net.class_names = class_names
    assert_array_equal(load_data(write_arrays(tmp_path / name, X=X, y=y), net)[1], expected)


def test_sparse_variables_in_a_mat_file_are_read_as_dense(tmp_path):
    Y = np.eye(3)[[2, 0, 1, 0]]
    path = write_arrays(tmp_path / "d.mat", X=csc_array(X), y=csc_array(Y), Theta1=csc_array(Y))
    assert [array.tolist() for array in read_data(path)] == [X.tolist(), Y.tolist()]
    assert list_thetas(nn.load(path)) == [Y.tolist()]


def test_an_unrelated_object_array_in_an_npz_file_is_skipped(tmp_path):
    metadata = np.array([DirectoryCreator(tmp_path / "ran")])
    path = write_arrays(tmp_path / "d.npz", X=X, y=[2, 0, 1, 0], metadata=metadata)
    assert_array_equal(read_data(path)[0], X)
    assert not (tmp_path / "ran").exists()


@data_files
def test_for_one_output_y_is_the_targets(tmp_path, name):
    _, Y = load_data(write_arrays(tmp_path / name, x=X, Y=[0.5, 3, -1, 0]), nn.MLP([2, 1], output="linear"))
    assert Y.tolist() == [[0.5], [3], [-1], [0]]


@pytest.mark.parametrize(("y", "columns"), [([0, 1, 1, 0], [0, 1, 1, 0]), ([3, 2, 2, 3], [2, 1, 1, 2])])
def test_a_file_may_lack_a_class_if_its_labels_show_where_counting_starts(tmp_path, y, columns):
    assert_array_equal(read_data(write_arrays(tmp_path / "d.npz", X=X, y=y))[1], np.eye(3)[columns])


INVALID_DATA = {
    "no y": ({"X": X, "labels": [0, 1, 2, 0]}, "no variable y, only: X, labels"),
    "wide X": ({"X": np.ones((4, 5)), "y": [0, 1, 2, 0]}, "5 columns.*2 inputs"),
    "nan in X": ({"X": np.where(X == 5, np.nan, X), "y": [0, 1, 2, 0]}, "row 2, column 1"),
    "nan in y": ({"X": X, "y": [0, 1, np.nan, 2]}, "row 2 is missing"),
    "too few targets": ({"X": X, "y": np.eye(3)}, "4 rows and Y has 3"),
    "too many labels": ({"X": X, "y": [0, 1, 2, 0, 1]}, "4 rows.*5|5.*4 rows"),
    "too many classes": ({"X": X, "y": [1, 2, 3, 4]}, "4 different labels.*3 outputs"),
    "counted from 0 or 1": ({"X": X, "y": [1, 2, 1, 2]}, "not clear"),
}


@pytest.mark.parametrize("suffix", [".mat", ".npz"])
@pytest.mark.parametrize("name", INVALID_DATA)
def test_an_invalid_data_file_gets_one_line_with_the_file_and_the_cause(tmp_path, suffix, name):
    arrays, cause = INVALID_DATA[name]
    assert_rejected(read_data, write_arrays(tmp_path / f"d{suffix}", **arrays), cause)


def test_an_unsupported_data_suffix_lists_the_supported_ones(tmp_path):
    (path := tmp_path / "d.csv").write_text("1,2,0\n")
    assert_rejected(read_data, path, r"\.mat or \.npz")


# Any file.

every_reader = pytest.mark.parametrize(
    ("read", "name"), [(nn.load, "f.json"), (nn.load, "f.mat"), (read_data, "f.mat"), (read_data, "f.npz")]
)


@every_reader
def test_a_missing_file_or_a_directory_gets_one_line(tmp_path, read, name):
    assert_rejected(read, tmp_path / name, "No such file|cannot find", FileNotFoundError)
    (tmp_path / name).mkdir()
    assert_rejected(read, tmp_path / name, error=OSError)


@every_reader
def test_a_truncated_file_gets_one_line(tmp_path, read, name):
    path = tmp_path / name
    if name == "f.json":
        path.write_text(json.dumps(MODEL))
    else:
        write_arrays(path, **({"Theta1": THETAS[0]} if read is nn.load else {"X": X, "y": [0, 1, 2, 0]}))
    content = path.read_bytes()
    for length in [*range(0, len(content), 5), len(content) - 1]:
        path.write_bytes(content[:length])
        assert_rejected(read, path)


class DirectoryCreator:
    """Unpickling this creates a directory."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@every_reader
def test_a_pickle_is_never_run(tmp_path, read, name):
    (tmp_path / name).write_bytes(pickle.dumps(DirectoryCreator(tmp_path / "ran")))
    assert_rejected(read, tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_pickle_inside_an_npz_file_is_never_run(tmp_path):
    path = write_arrays(tmp_path / "d.npz", X=X, y=np.array([DirectoryCreator(tmp_path / "ran")] * 4))
    assert_rejected(read_data, path, "plain arrays")
    assert not (tmp_path / "ran").exists()
