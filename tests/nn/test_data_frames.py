"""Feature names, class names and row labels of data frames."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import train_test_split

import nn

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
SPECIES = pd.cut(FRAME["a"], [-9, -0.5, 0.5, 9], labels=["Gentoo", "Adelie", "Chinstrap"]).astype(str)
CLASS_NAMES = ("Adelie", "Chinstrap", "Gentoo")
Y = nn.one_hot(SPECIES)


@pytest.fixture(scope="module")
def net():
    net = nn.MLP([2, 3], output="softmax", seed=0)
    nn.train(net, FRAME, Y, epochs=30)
    return net


def test_training_records_the_names_and_copies_keep_them(net, tmp_path):
    net.save(path := tmp_path / "net.json")
    for duplicate in (net, net.copy(), nn.load(path), nn.backprop(net, FRAME.to_numpy(), Y.tolist()).step(1)):
        assert (duplicate.feature_names, duplicate.class_names) == (("a", "b"), CLASS_NAMES)


@pytest.mark.parametrize("targets", [Y, pd.get_dummies(SPECIES)], ids=["one_hot", "get_dummies"])
def test_a_pass_has_the_names_and_leaves_the_network_without_them(targets):
    p = nn.backprop(net := nn.MLP([2, 3]), FRAME, targets)
    assert (p.example(0).net.feature_names, p.net.class_names) == (("a", "b"), CLASS_NAMES)
    assert net.feature_names is net.class_names is None


def test_one_row_of_a_data_frame_gives_its_column_names():
    assert nn.backprop(nn.MLP([2, 3]), FRAME.iloc[4], Y[4]).net.feature_names == ("a", "b")


def test_default_column_labels_and_numeric_classes_are_not_names():
    p = nn.backprop(nn.MLP([2, 2]), pd.DataFrame(np.eye(2)), nn.one_hot(pd.Series([3, 7])))
    assert p.net.feature_names is p.net.class_names is None


def test_columns_are_matched_by_name_everywhere(net):
    swapped, reversed_Y = FRAME[["b", "a"]], pd.get_dummies(SPECIES).iloc[:, ::-1]
    expected = nn.backprop(net, FRAME.to_numpy(), np.array(Y))
    assert_allclose(net.predict(swapped), expected.a[2])
    assert_allclose(net.predict(swapped.iloc[3]), expected.a[2][3])
    assert_allclose([a.data for a in net(swapped.iloc[3])], expected.a[2][3])
    assert_allclose(nn.backprop(net, swapped, reversed_Y).J, expected.J)
    assert net.accuracy(swapped, reversed_Y) == 1


def test_validation_data_is_matched_to_the_training_columns():
    history = nn.train(nn.MLP([2, 3], seed=0), FRAME, Y, epochs=3, validation=(FRAME[["b", "a"]], Y))
    assert_allclose(history.val_loss, history.loss)


def test_a_split_that_lacks_a_class_is_matched_by_name(net):
    rows = SPECIES != "Chinstrap"
    assert net.accuracy(FRAME[rows], nn.one_hot(SPECIES[rows])) == 1


@pytest.mark.parametrize(
    ("X", "Y", "message"),
    [
        (FRAME.rename(columns={"b": "c"}), Y, r"missing \['b'\], unexpected \['c'\]"),
        (FRAME.assign(c=1), Y, r"unexpected \['c'\]"),
        (FRAME[["a", "a"]], Y, r"missing \['b'\]"),
        (FRAME.iloc[0].rename({"a": "x", "b": "y"}), Y[0], r"unexpected \['x', 'y'\]"),
        (FRAME, nn.one_hot(SPECIES.replace("Gentoo", "Emperor")), r"class_names.*'Emperor'"),
    ],
)
def test_other_names_are_rejected(net, X, Y, message):
    for run_job in (net.accuracy, lambda X, Y: nn.backprop(net, X, Y)):
        with pytest.raises(ValueError, match=message):
            run_job(X, Y)


@pytest.mark.parametrize("encode", [nn.one_hot, pd.get_dummies, lambda labels: nn.one_hot(labels)[:]])
def test_the_same_row_labels_in_another_order_are_rejected_with_both_remedies(net, encode):
    shuffled = FRAME.sample(frac=1, random_state=0)
    for run_job in (net.accuracy, lambda X, Y: nn.backprop(net, X, Y)):
        with pytest.raises(ValueError, match=r"Y\.loc\[X\.index\].*to_numpy"):
            run_job(shuffled, encode(SPECIES))
    assert net.accuracy(shuffled, encode(SPECIES.loc[shuffled.index])) == 1


def test_unrelated_row_labels_are_paired_by_position(net):
    assert net.accuracy(FRAME.set_axis(range(100, 160)), Y) == 1


@pytest.mark.parametrize(
    "select_rows",
    [
        lambda Y: Y[::-1],
        lambda Y: Y[np.arange(60)[::-1], :],
        lambda Y: Y[::-1][np.ones(60, bool)],
        lambda Y: copy.deepcopy(Y[::-1]).copy(),
        lambda Y: pickle.loads(pickle.dumps(Y[::-1])),
    ],
)
def test_selecting_rows_keeps_the_class_names_and_the_row_labels(select_rows):
    assert nn.backprop(nn.MLP([2, 3]), FRAME[::-1], select_rows(Y)).net.class_names == CLASS_NAMES
    with pytest.raises(ValueError, match="different orders"):
        nn.backprop(nn.MLP([2, 3]), FRAME, select_rows(Y))


def test_train_test_split_keeps_the_class_names():
    X_train, _, Y_train, _ = train_test_split(FRAME, Y, random_state=0)
    assert nn.backprop(nn.MLP([2, 3]), X_train, Y_train).net.class_names == CLASS_NAMES


def test_other_operations_on_one_hot_rows_give_plain_results():
    for result in (Y[:, ::-1], 1 - Y, Y.sum(axis=0), Y[0]):
        assert type(result) is np.ndarray
    assert type(Y.sum()) is np.float64
    assert repr(nn.one_hot(["a"])) == "array([[1.]])"
    assert_array_equal(Y.T[:2].T, np.array(Y)[:, :2])


def test_a_list_of_data_frame_rows_is_matched_by_name():
    net = nn.MLP.from_theta([[[0, 1, 10]]], output="linear")
    net.feature_names = ("a", "b")
    rows = [row for _, row in pd.DataFrame({"b": [1, 2], "a": [3, 4]}).iterrows()]
    assert net.predict(rows).tolist() == [[13], [24]]


class WeightedSum(nn.Module):
    def __init__(self):
        self.net = nn.MLP.from_theta([[[0, 1, 10]]], output="linear")

    def __call__(self, x):
        return self.net(list(x))


def test_a_direct_call_matches_a_row_by_name():
    model = WeightedSum()
    for module in model, model.net.layers[0], model.net.layers[0].neurons[0]:
        module.feature_names = ("a", "b")
        assert np.ravel(module(pd.Series({"b": 1, "a": 3})))[0].data == 13
        module.feature_names = None


def test_columns_in_another_order_than_a_submodules_names_are_rejected():
    model, frame = WeightedSum(), pd.DataFrame({"b": [1], "a": [3]})
    model.net.feature_names = ("a", "b")
    assert model.predict(frame[["a", "b"]]) == 13
    for X in frame, frame.iloc[0]:
        with pytest.raises(ValueError, match=r"model\.net\.feature_names in another order"):
            model.predict(X)
    model.feature_names = ("a", "b")
    assert model.predict(frame) == 13


def test_default_column_labels_in_another_order_are_rejected_with_both_remedies():
    net, frame = nn.MLP([2, 3], seed=0), pd.DataFrame(FRAME.to_numpy())
    assert_allclose(net.predict(frame), net.predict(FRAME.to_numpy()))
    for run_job in net.predict, lambda X: net.accuracy(X, Y), lambda X: nn.backprop(net, X, Y):
        with pytest.raises(ValueError, match=r"sorted\(X\.columns\).*to_numpy"):
            run_job(frame[[1, 0]])
