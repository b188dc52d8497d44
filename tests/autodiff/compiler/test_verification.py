"""Whether a job is compiled is never visible in its result: verification, determinism and guards."""

import contextlib
import functools
import itertools
import os
import pickle
import random
import secrets
import sys
from collections import defaultdict, namedtuple
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from operator import setitem
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import autodiff
import nn
from autodiff import Descent, Objective, TraceError, Value, jit, where
from autodiff.compiler.tabulation import Tabulator
from autodiff.compiler.verification import find_nondeterminism

THETA = np.array([0.7, -0.4])


def make_rows(seed=0, row_count=40):
    """Two inputs and a class. Class 2 occurs once, in a row that no even spacing selects."""
    rng = np.random.default_rng(seed)
    rows = np.column_stack([rng.normal(size=(row_count, 2)), rng.integers(0, 2, row_count)])
    rows[row_count - 3, 2] = 2
    return rows


def compute_reference(f, theta, rows):
    """Each row's value and gradient, from Values and backward() alone."""
    values, gradients = [], []
    for row in rows.tolist():
        leaves = np.array([Value(x) for x in theta])
        root = Value(0.0) + f(leaves, np.array(row, dtype=object))
        root.backward()
        values.append(root.data)
        gradients.append([leaf.grad for leaf in leaves])
    return np.array(values), np.array(gradients)


def count_notices(capsys):
    return capsys.readouterr().err.count("using the eager engine")


@pytest.fixture(scope="module", autouse=True)
def compile_every_table():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("autodiff.compiler.tabulation._MIN_COMPILED_COST", 0)
        yield


# Awkward functions. Each factory returns a new term(z, target), with its own seeded state.


def make_broad_except():
    def apply_term(z, target):
        try:
            return z if z > 0 else 0.1 * z
        except Exception:
            return z

    return apply_term


def make_attribute_probe():
    def apply_term(z, target):
        try:
            return z * (1 + target.is_integer())
        except AttributeError:
            return z

    return apply_term


def make_rare_attribute_probe():
    def apply_term(z, target):
        with contextlib.suppress(AttributeError):
            z = z * (1 + (z.serial < 0))
        return z

    return apply_term


def make_assertion():
    def apply_term(z, target):
        assert isinstance(z, Value)
        return z

    return apply_term


def make_memoized_constant():
    cache = {}

    def apply_term(z, target):
        if "scale" not in cache:
            cache["scale"] = 3.0
        return cache["scale"] * z

    return apply_term


def make_call_log():
    log, call_count, statistics = [], 0, {"calls": 0}

    def apply_term(z, target):
        nonlocal call_count
        call_count += 1
        statistics["calls"] += 1
        log.append(z)
        return 2 * z

    return apply_term


def bind_state(term, make_state):
    return lambda: functools.partial(term, make_state())


UNFAITHFUL = {
    "class weight": lambda: lambda z, target: {2: 10}.get(target, 1) * z,
    "set of classes": lambda: lambda z, target: z * (3 if target in {1, 2} else 1),
    "list index": lambda: lambda z, target: [1, 2, 10][int(target)] * z,
    "text of a rare class": lambda: lambda z, target: z * (10 if str(target) == "2.0" else 1),
    "isinstance Value": lambda: lambda z, target: z.tanh() if isinstance(z, Value) else z,
    "isinstance float": lambda: lambda z, target: z * (1 + isinstance(target, float)),
    "rare clipping": lambda: lambda z, target: 0 * z if type(z) is Value and abs(z.data) > 50 else z,
    "broad except": make_broad_except,
    "attribute probe": make_attribute_probe,
    "suppressed error": make_rare_attribute_probe,
    "assertion": make_assertion,
    "random module": lambda: lambda z, target: z * (random.random() < 0.5),
    "rare mask": lambda: lambda z, target: z * (random.random() < 0.9999),
    "NumPy global": lambda: lambda z, target: z * float(np.random.rand() < 0.9999),
    "SciPy": lambda: lambda z, target: z * int(stats.bernoulli.rvs(0.9)),
    "Generator": bind_state(
        lambda rng, z, _: z * float(rng.random() < 0.99), lambda: np.random.default_rng(1)
    ),
    "RandomState": bind_state(lambda rng, z, _: z * rng.rand(), lambda: np.random.RandomState(1)),
    "bound method": bind_state(lambda draw, z, _: z * (draw() < 0.99), lambda: random.Random(1).random),
    "partial": bind_state(lambda draw, z, _: z * draw(), lambda: functools.partial(random.uniform, 1, 2)),
    "cached generator": bind_state(
        lambda get_rng, z, _: z * (get_rng().random() < 0.9999),
        lambda: functools.partial(functools.cache(random.Random), 1),
    ),
}
FAITHFUL = {
    "where": lambda: lambda z, target: where(target == 2, 10 * z, z),
    "local seed": lambda: lambda z, target: z * np.random.default_rng(3).normal() * random.Random(2).random(),
    "unchosen infinity": lambda: lambda z, target: where(target > 0, (target * z * z).sqrt(), z),
    "type test of a constant": lambda: lambda z, target: z * (2 if isinstance(THETA, np.ndarray) else 3),
    "memoized constant": make_memoized_constant,
    "generator expression": lambda: lambda z, target: sum(w * x for w, x in zip([1, 0.5], [z, z])),
    "call log": make_call_log,
}
FACTORIES = UNFAITHFUL | FAITHFUL


def make_function(names):
    """A new function made of these terms, with every generator at its seed."""
    random.seed(0)
    np.random.seed(0)
    terms = [FACTORIES[name]() for name in names]

    def f(theta, row):
        z = autodiff.dot(theta, row[:2])
        for term in terms:
            z = term(z, row[2]) + 0.1 * theta[0]
        return (z - row[2]) ** 2

    return f


def assert_matches_eager(names, theta, rows):
    values, gradients = compute_reference(make_function(names), theta, rows)
    objective = Objective(make_function(names), 2, rows)
    mean, gradient = objective(theta)
    np.testing.assert_allclose([mean, *gradient], [values.mean(), *gradients.mean(0)], rtol=1e-9, atol=1e-12)
    assert objective.is_compiled == set(names).issubset(FAITHFUL)

    f = make_function(names)
    table = autodiff.tabulate(lambda theta, row: [theta[0], f(theta, row)], theta, rows)
    np.testing.assert_allclose(table.values[:, 1], values, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(table.grads[:, 0], gradients[:, 0], rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(table.gradient, gradients.sum(0), rtol=1e-9, atol=1e-12)

    f, expected = make_function(names), theta
    for start in 0, 7, 14:
        expected = expected - 1e-4 * compute_reference(f, expected, rows[start : start + 7])[1].mean(0)
    descent = Descent(Objective(make_function(names), 2, rows), theta, 1e-4)
    descent.epoch(range(21), 7)
    np.testing.assert_allclose(descent.theta, expected, rtol=1e-9)

    if objective.is_compiled:
        total, gradient = jit(make_function(names))(theta, rows)
        np.testing.assert_allclose(
            [total, *gradient], [values.sum(), *gradients.sum(0)], rtol=1e-9, atol=1e-12
        )
    else:
        with pytest.raises(TraceError):
            jit(make_function(names))(theta, rows)


@pytest.mark.parametrize("name", FACTORIES)
def test_awkward_function_matches_eager_engine(name, capsys):
    assert_matches_eager([name], THETA, make_rows())
    assert count_notices(capsys) == (0 if name in FAITHFUL else 3)


@settings(max_examples=10)
@given(
    st.lists(st.sampled_from(sorted(FAITHFUL)), max_size=3),
    st.lists(st.sampled_from(sorted(UNFAITHFUL)), max_size=2),
    st.integers(0, 2**32),
)
def test_compositions_of_awkward_functions_match_eager_engine(faithful_names, unfaithful_names, seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation(faithful_names + unfaithful_names).tolist()
    assert_matches_eager(names, rng.normal(size=2), make_rows(seed, int(rng.integers(21, 70))))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.default_rng().random(),
        lambda: random.Random().random(),
        lambda: int.from_bytes(os.urandom(4)) / 2**32,
        lambda: secrets.randbelow(10**6) / 10**6,
        functools.partial(lambda rng: rng.spawn(1)[0].random(), np.random.default_rng(0)),
    ],
)
def test_rare_mask_from_a_new_generator_is_refused(draw):
    with pytest.raises(TraceError, match="draws random numbers"):
        jit(lambda t: t[0] * float(draw() < 0.9999))([1.0])


def test_find_nondeterminism_restores_generators():
    rng, counts = np.random.default_rng(5), np.zeros(1)
    assert find_nondeterminism(lambda: rng.random() < 2, [rng]) == "it draws random numbers"
    assert rng.random() == np.random.default_rng(5).random()
    assert find_nondeterminism(lambda: counts.sum(), [counts]) is None
    assert "changes self" in find_nondeterminism(lambda: np.add(counts, 1, counts).size, [counts])


def advance_counter(state):
    state.count += 1
    return state.count


def advance_item(box):
    box[0] += 1
    return box[0]


@pytest.mark.parametrize(
    ("state", "get_count"),
    [
        (SimpleNamespace(count=0), advance_counter),
        ([0], advance_item),
        (np.zeros(1), advance_item),
        ([], lambda log: log.append(1) or len(log)),
        (itertools.count(), next),
    ],
)
def test_function_that_changes_what_it_reads_is_called_for_each_row(state, get_count, capsys):
    fast = jit(lambda t, row: t[0] * (get_count(state) % 50 == 0))
    assert fast([3.0], np.zeros((200, 1)))[0] == 4 * 3  # of any 200 consecutive counts
    assert count_notices(capsys) == 1


def test_error_names_function_and_line_of_type_test():
    def clip_value(t):
        if isinstance(t[0], Value):
            return t[0]
        return +t[0]

    with pytest.raises(TraceError, match=rf"clip_value, line {clip_value.__code__.co_firstlineno + 1}"):
        jit(clip_value)([1.0])


def test_ordinary_bug_raises_its_own_error(capsys):
    with pytest.raises(IndexError):
        jit(lambda t: t[5])([1.0])
    with pytest.raises(KeyError):
        Objective(lambda t, row: {}["w"], 1, [[1.0]])([1.0])
    assert count_notices(capsys) == 0


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e9])
def test_rounding_at_minimum_is_not_a_mismatch(scale):
    X = np.random.default_rng(0).normal(size=(50, 30))
    theta = np.linspace(-1, 1, 30) * scale
    rows = np.column_stack([X, X @ theta])
    assert jit(lambda t, row: (autodiff.dot(t, row[:-1]) - row[-1]) ** 2)(theta, rows)[0] < 1e-25 * scale**2


def test_objective_is_verified_at_first_theta_inside_domain():
    objective = Objective(lambda t, row: (t[0] - 5).log() * (1 + isinstance(row[0], float)), 1, [[1.0]])
    assert objective([5 + np.e])[0] == pytest.approx(2)


def test_row_has_value_methods_on_either_engine():
    def f(theta, row):
        return [theta[0] * row[0].log() + np.exp(row)[0]]

    for row_count in 1, 20:
        assert autodiff.tabulate(f, [2.0], [[3.0]] * row_count).values[0, 0] == pytest.approx(
            2 * np.log(3) + np.exp(3)
        )


def test_only_rows_with_infinite_derivative_run_eagerly():
    calls = []

    def f(theta, row):
        calls.append(1)
        return where(row[0] > 0, (theta[0] * row[0]).sqrt(), 1.0)

    rows = np.full((5000, 1), 4.0)
    rows[1234] = 0
    total, gradient = jit(f)([1.0], rows)
    assert (total, gradient[0]) == pytest.approx((2 * 4999 + 1, 4999))
    assert len(calls) < 100


# Guards. In each case, reading the state gives 2 before it is changed and 5 afterwards.

COEFFICIENT = 2
Pair = namedtuple("Pair", "weights bias")


@dataclass(slots=True)
class Schedule:
    k: float = 2


def make_subclass_instance():
    class Base:
        k = 2

        def save_to_file(self):  # it does not run, so what it reads does not matter
            return open(pd.__file__)

    class Model(Base):
        @property
        def scale(self):
            return self.k

    return Model()


def make_module():
    module = sys.modules["guarded_settings"] = ModuleType("guarded_settings")
    module.k, module.unread_frame = 2, pd.DataFrame()
    return module


def import_coefficient(_):
    from guarded_settings import k

    return k


def match_coefficient(state):
    match state:
        case SimpleNamespace(k=k):
            return k


def assign_k(state):
    state.k = 5


def assign_global(value):
    globals()["COEFFICIENT"] = value


GUARDED_CASES = {  # make_state, read_state, change_state
    "global": (lambda: assign_global(2), lambda _: COEFFICIENT, lambda _: assign_global(5)),
    "module": (make_module, lambda x: x.k, assign_k),
    "object array": (lambda: np.array([2], object), lambda x: x[0], lambda x: setitem(x, 0, 5)),
    "override": (make_subclass_instance, lambda x: x.scale, lambda x: assign_k(type(x))),
    "class pattern": (lambda: SimpleNamespace(k=2), match_coefficient, assign_k),
    "shadowing": (make_subclass_instance, lambda x: x.scale, assign_k),
    "slots": (Schedule, lambda x: x.k, assign_k),
    "new attribute": (SimpleNamespace, lambda x: getattr(x, "k", 2), assign_k),
    "nested list": (lambda: Pair([[2]], 0), lambda x: x.weights[0][0], lambda x: x[0][0].insert(0, 5)),
    "large array": (lambda: np.full((99, 99), 2.0), np.max, lambda x: setitem(x, (98, 98), 5)),
    "new key": (lambda: defaultdict(int), lambda x: x.get("k", 2), lambda x: x.update(k=5)),
    "Value": (lambda: [Value(0)], lambda x: 5 if 2 * x[0] > 1 else 2, lambda x: setattr(x[0], "data", 1)),
    "network": (lambda: nn.MLP.from_theta([[[1, 2]]]), lambda x: x.theta[1][0, 1], lambda x: x.roll([1, 5])),
}


def make_frame():
    frame = pd.DataFrame({"k": [2.0], "other": [5.0]})
    frame.attrs["k"] = 2
    return frame


def make_file():
    with open("k.txt", "w") as file:
        file.write("2")
    return "k.txt"


UNKNOWN_CASES = {
    "relabeled Series": (
        lambda: pd.Series([2.0, 5.0]),
        lambda x: x[0],
        lambda x: setattr(x, "index", [1, 0]),
    ),
    "renamed frame": (make_frame, lambda x: x["k"][0], lambda x: setattr(x, "columns", ["other", "k"])),
    "attrs": (make_frame, lambda x: x.attrs["k"], lambda x: x.attrs.update(k=5)),
    "import": (make_module, import_coefficient, assign_k),
    "file": (make_file, lambda x: float(np.loadtxt(x)), lambda x: np.savetxt(x, [5])),
    "cached dict": (lambda: functools.cache(lambda: {"k": 2}), lambda f: f()["k"], lambda f: f().update(k=5)),
}


def assert_follows_change(make_state, read_state, change_state):
    """Returns how many times the function was called when nothing had changed."""
    state, calls, repeat_count = make_state(), [], 0

    def f(theta, row=None):
        calls.append(1)
        return read_state(state) * theta[0] ** 2

    fast, objective = jit(f), Objective(f, 1, [[0.0]])
    tabulator = Tabulator(lambda theta, row: [f(theta)], np.zeros((9, 1)))
    for expected in 18, 45:
        for _ in range(2):
            calls.clear()
            assert (tabulator([3.0]).values[8, 0], fast([3.0])[0], objective([3.0])[0]) == (expected,) * 3
        repeat_count += len(calls)
        change_state(state)
    return repeat_count


@pytest.mark.parametrize("name", GUARDED_CASES)
def test_known_state_is_traced_again_only_after_a_change(name, capsys):
    assert assert_follows_change(*GUARDED_CASES[name]) == 0
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("name", UNKNOWN_CASES)
def test_unknown_state_is_traced_again_at_each_call(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert assert_follows_change(*UNKNOWN_CASES[name]) == 6
    assert capsys.readouterr().err.count("tracing the function again at every call") == 3


@pytest.mark.slow
def test_torch_weight_is_followed_and_torch_draw_is_refused():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(1, 1)
    torch.nn.init.constant_(layer.weight, 2)
    assert_follows_change(lambda: layer, lambda x: x.weight.item(), lambda x: x.weight.data.fill_(5))
    with pytest.raises(TraceError, match="draws random numbers"):
        jit(lambda t: t[0] * (torch.rand(1).item() < 0.9999))([1.0])


def test_user_operation_that_reads_unknown_state_is_followed():
    weights = pd.Series([2.0])
    scale = autodiff.define_op("scale", lambda x: weights[0] * x, lambda x, out: weights[0])
    fast = jit(lambda t: scale(t[0]))
    assert fast([1.0])[0] == 2
    weights[0] = 5
    assert fast([1.0])[0] == 5


def test_state_of_user_operation_and_penalty_is_guarded():
    k, lam = 2.0, 1.0
    scale = autodiff.define_op("scale", lambda x: k * x, lambda x, out: k)
    objective = Objective(lambda t, row: scale(t[0]), 1, [[0.0]], penalty=lambda t: lam * t[0])
    descent = Descent(objective, [0.0], lr=1)
    descent.epoch([0], 1)
    k, lam = 5.0, 10.0
    descent.epoch([0], 1)
    assert descent.theta[0] == -3 - 15


def test_object_that_holds_its_compiled_method_is_guarded_only_in_what_that_reads(capsys):
    class Trainer:
        def __init__(self):
            self.k, self.theta, self.frame, self.call_count, self.log = 2, np.ones(1), make_frame(), 0, []
            self.fast = jit(self.compute_loss)

        def compute_loss(self, theta):
            self.call_count += 1
            self.log.append(1)
            return self.k * theta[0]

    trainer = Trainer()
    for _ in range(5):
        trainer.theta -= trainer.fast(trainer.theta)[1]
    assert (trainer.theta[0], trainer.call_count) == (1 - 5 * 2, 2) and capsys.readouterr().err == ""
    trainer.k = 5
    assert trainer.fast([1.0])[0] == 5


def test_unbound_method_of_a_plain_class_keeps_the_cheap_guard(capsys):
    scales, get_item, add = [2.0], list.__getitem__, float.__add__
    fast = jit(lambda t: add(get_item(scales, 0), 1.0) * t[0])
    assert fast([1.0])[0] == fast([1.0])[0] == 3
    scales[0] = 5.0
    assert fast([1.0])[0] == 6 and capsys.readouterr().err == ""


def test_jit_inside_jit_is_refused():
    inner = jit(lambda t: t[0] ** 2)
    with pytest.raises(TraceError, match="cannot call another"):
        jit(lambda t: inner(t)[0])([1.0])


def test_training_a_network_that_only_lends_its_structure_does_not_retrace():
    traces, net = [], nn.MLP([1, 1], output="linear")
    fast = jit(lambda t, x: traces.append(1) or Value(0) + net.with_parameters(t)(x)[0])
    for weight in 1, 2, 3:
        net.roll([0, weight])
        assert fast(net.unroll(), [[2.0]])[0] == 2 * weight
    assert len(traces) == 2  # a trace and an eager run


def test_environment_variable_is_guarded(monkeypatch):
    fast = jit(lambda t: float(os.environ["SCALE"]) * t[0])
    for scale in 2, 5:
        monkeypatch.setenv("SCALE", str(scale))
        assert fast([1.0])[0] == scale


def test_enabling_dropout_later_leaves_compiled_code(capsys):
    model = SimpleNamespace(training=False)

    def f(theta, row):
        return theta[0] * (random.random() < 0.5) if model.training else theta[0]

    objective = Objective(f, 1, np.zeros((400, 1)))
    assert objective([1.0])[0] == pytest.approx(1) and count_notices(capsys) == 0
    model.training = True
    assert 0.3 < objective([1.0])[0] < 0.7 and 0.3 < objective([1.0])[0] < 0.7
    assert count_notices(capsys) == 1


def scale_square(theta, row=None):
    return COEFFICIENT * theta[0] ** 2


@jit
def decorated_cube(theta):
    return theta[0] ** 3


def test_pickled_functions_keep_their_guards(monkeypatch):
    monkeypatch.setitem(globals(), "COEFFICIENT", 2)
    originals = jit(scale_square), Objective(scale_square, 1, [[0.0]]), decorated_cube
    assert [f([3.0])[0] for f in originals] == [18, 18, 27]
    copies = pickle.loads(pickle.dumps(originals))
    monkeypatch.setitem(globals(), "COEFFICIENT", 5)
    assert [f([3.0])[0] for f in copies] == [45, 45, 27]


def test_change_by_another_thread_during_the_trace_is_kept_and_followed():
    schedule = Schedule()

    def f(theta):
        result = schedule.k * theta[0]
        pool.submit(assign_k, schedule).result()
        return result

    with ThreadPoolExecutor(1) as pool:
        assert jit(f)([3.0])[0] == 15 and schedule.k == 5


class TypeTestingLine(nn.Module):
    def __init__(self):
        self.slope = Value(2.0)

    def __call__(self, x):
        return self.slope * x[0] * (2 if isinstance(self.slope, Value) else 1)


class CountedLine(TypeTestingLine):
    def __call__(self, x):
        LINE_CALLS.append(1)
        return self.slope * x[0]


LINE_CALLS = []


def test_large_module_is_compared_with_the_trial_run_alone(monkeypatch):
    monkeypatch.setattr("autodiff.compiler.verification.comparison._MAX_EAGER_COST", 0)
    cost = nn.objective(CountedLine(), [[3.0]], [[0.0]], lambda a, y: a[0] ** 2)
    assert cost([2.0])[0] == 36 and cost.is_compiled and len(LINE_CALLS) == 2
    cost = nn.objective(TypeTestingLine(), [[3.0]], [[0.0]], lambda a, y: a[0] ** 2)
    assert cost([2.0])[0] == 144 and not cost.is_compiled


@pytest.mark.parametrize("is_node", [lambda z: isinstance(z, Value), lambda z: type(z) is Value])
def test_type_test_with_no_branch_is_refused_although_no_verified_row_shows_it(is_node):
    def f(t):
        return t[0] * (1 + is_node(t[0]) * (t[0] > 3))

    assert autodiff.value_and_grad(f)([4.0])[0] == 8
    with pytest.raises(TraceError, match="type of a number"):
        jit(f)([1.0])


def test_type_test_that_takes_the_same_branch_on_both_engines_compiles():
    assert jit(lambda t: sum(t[0]) if isinstance(t[0], list) else t[0] ** 2)([3.0])[0] == 9
