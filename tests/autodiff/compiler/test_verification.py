"""Whether a job is compiled is never visible in its result: verification, determinism and guards."""

import contextlib
import functools
import itertools
import os
import pickle
import random
import secrets
import sys
import threading
import time
import weakref
from collections import UserList, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from configparser import ConfigParser
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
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


def make_counter():
    call_count = 0

    def apply_term(z, target):
        nonlocal call_count
        call_count += 1
        return z * (call_count % 25 != 0)

    return apply_term


def make_boxed_counter(box):
    def apply_term(z, target):
        box[0] += 1
        return z * (1 + int(box[0] > 15))

    return apply_term


def make_growing_log():
    log = []
    return lambda z, target: log.append(1) or z * (1 + (len(log) > 15))


def make_warmup():
    class Warmup:
        step = 0

        def __call__(self, z, target):
            self.step += 1
            return z * (1.0 if self.step < 30 else 2.0)

    return Warmup()


def make_first_call_flag():
    seen = set()

    def apply_term(z, target):
        scale = 1.0 if seen else 5.0
        seen.add(1)
        return scale * z

    return apply_term


def make_memoized_constant():
    cache = {}

    def apply_term(z, target):
        if "scale" not in cache:
            cache["scale"] = 3.0
        return cache["scale"] * z

    return apply_term


def make_scratch_list():
    model = SimpleNamespace()

    def apply_term(z, target):
        model.states = [z]
        model.states.append(model.states[-1].tanh())
        return model.states[-1]

    return apply_term


def make_call_log():
    log, settings = [], {"calls": 0, "scale": 2.0}

    def apply_term(z, target):
        log.append(1)
        settings["calls"] += 1
        return settings["scale"] * z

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
    "itertools.count": bind_state(lambda counter, z, _: z * (next(counter) % 30 != 29), itertools.count),
    "generator": bind_state(lambda masks, z, _: z * next(masks), lambda: (k < 9 for k in itertools.count())),
    "queue": bind_state(lambda queue, z, _: z * queue.pop(), lambda: [2.0] * 900 + [1.0] * 20),
    "counter": make_counter,
    "counter in a list": lambda: make_boxed_counter([0]),
    "counter in an array": lambda: make_boxed_counter(np.zeros(1)),
    "length of a log": make_growing_log,
    "spawn": bind_state(lambda rng, z, _: z * rng.spawn(1)[0].random(), lambda: np.random.default_rng(1)),
    "counter attribute": make_warmup,
    "first call": make_first_call_flag,
}
FAITHFUL = {
    "where": lambda: lambda z, target: where(target == 2, 10 * z, z),
    "local seed": lambda: lambda z, target: z * np.random.default_rng(3).normal() * random.Random(2).random(),
    "unchosen infinity": lambda: lambda z, target: where(target > 0, (target * z * z).sqrt(), z),
    "type test of a constant": lambda: lambda z, target: z * (2 if isinstance(THETA, np.ndarray) else 3),
    "memoized constant": make_memoized_constant,
    "scratch list": make_scratch_list,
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
    # tabulate runs its first row eagerly, after which the "first call" function is constant.
    assert count_notices(capsys) == (0 if name in FAITHFUL else 2 if name == "first call" else 3)


@settings(max_examples=60)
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
    ("f", "cause"),
    [
        (lambda t: t[0] * float(np.random.default_rng().random() < 0.9999), "calls default_rng"),
        (lambda t: t[0] * (random.Random().random() < 0.9999), "calls Random"),
        (lambda t: t[0] * (random.SystemRandom().random() < 0.9999), "calls random"),
        (lambda t: t[0] * (os.urandom(4) != b"0000"), "calls urandom"),
        (lambda t: t[0] * (secrets.randbelow(10**6) > 0), "calls randbelow"),
        (lambda t: t[0] * (time.time() > 0), "calls time"),
        (lambda t: t[0] * random.random(), "from the random module"),
    ],
)
def test_jit_names_source_of_nondeterminism(f, cause):
    with pytest.raises(TraceError, match=cause):
        jit(f)([1.0])


def test_find_nondeterminism_restores_state():
    rng, counts = np.random.default_rng(5), np.zeros(1)

    def draw_number():
        counts[0] += 1
        return rng.random() * counts[0]

    assert find_nondeterminism(draw_number, [draw_number]) == "it draws random numbers from rng"
    assert draw_number() == np.random.default_rng(5).random()
    assert find_nondeterminism(lambda: counts.sum(), [counts]) is None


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


# Guards. Each factory returns a function whose coefficient is 2, and a function that changes it to 5.

COEFFICIENT = 2


def read_global():
    return COEFFICIENT


def make_global_case():
    globals()["COEFFICIENT"] = 2
    return lambda: read_global(), lambda: globals().update(COEFFICIENT=5)


def make_closure_case():
    k = 2

    def change_state():
        nonlocal k
        k = 5

    return lambda: sum(k for _ in range(1)), change_state


def make_default_case():
    box = [2]
    return lambda box=box: box[0], lambda: box.__setitem__(0, 5)


def make_class_case(is_shadowed):
    class Base:
        k = 2

    class Model(Base):
        @property
        def scale(self):
            return self.k

    model = Model()
    return lambda: model.scale, lambda: setattr(model if is_shadowed else Base, "k", 5)


def make_subclass_override_case():
    class Base:
        k = 2

    class Model(Base):
        pass

    return lambda: Model().k, lambda: setattr(Model, "k", 5)


def make_import_case():
    module = sys.modules["guarded_settings"] = ModuleType("guarded_settings")
    module.k = 2

    def read_state():
        from guarded_settings import k

        return k

    return read_state, lambda: setattr(module, "k", 5)


def make_object_case(state, read_state, change_state):
    return lambda: (functools.partial(read_state, box := state()), lambda: change_state(box))


@dataclass(slots=True)
class SlottedSettings:
    k: float = 2


class Settings:
    def __init__(self):
        self.k = 2

    def __getitem__(self, name):
        return getattr(self, name)


def assign_item(key, value=5):
    return lambda box: box.__setitem__(key, value)


def assign_k(box):
    box.k = 5


@dataclass
class Schedule:
    k: float = 2


def match_schedule(schedule):
    match schedule:
        case Schedule(k=k):
            return k


def make_config_parser():
    parser = ConfigParser()
    parser["model"] = {"k": "2"}
    return parser


def make_wrapper_case(wrap):
    """A case in which `wrap(schedule)` is the function that reads the state."""

    def make_case():
        schedule = Schedule()
        return wrap(schedule), lambda: assign_k(schedule)

    return make_case


GUARD_CASES = {
    "cached object": make_object_case(
        lambda: functools.cache(Schedule), lambda f: f().k, lambda f: assign_k(f())
    ),
    "cached dict": make_object_case(
        lambda: functools.lru_cache(lambda: {"k": 2}), lambda f: f()["k"], lambda f: f().update(k=5)
    ),
    "class pattern": make_object_case(Schedule, match_schedule, assign_k),
    "equality": make_object_case(Schedule, lambda box: 2 if box == Schedule() else 5, assign_k),
    "attrgetter": make_object_case(Schedule, attrgetter("k"), assign_k),
    "new function attribute": make_object_case(lambda: lambda: 0, lambda f: getattr(f, "k", 2), assign_k),
    "UserList": make_object_case(lambda: UserList([2]), lambda box: box[0], assign_item(0)),
    "Event": make_object_case(threading.Event, lambda box: 5 if box.is_set() else 2, threading.Event.set),
    "ConfigParser": make_object_case(
        make_config_parser, lambda box: box.getint("model", "k"), lambda box: box.set("model", "k", "5")
    ),
    "weak reference": make_wrapper_case(lambda box: functools.partial(lambda r: r().k, weakref.ref(box))),
    "frompyfunc": make_wrapper_case(lambda box: functools.partial(np.frompyfunc(lambda _: box.k, 1, 1), 0)),
    "global of a callee": make_global_case,
    "closure": make_closure_case,
    "default": make_default_case,
    "class attribute": lambda: make_class_case(False),
    "shadowed class attribute": lambda: make_class_case(True),
    "class attribute overridden later": make_subclass_override_case,
    "import": make_import_case,
    "list": make_object_case(lambda: [1, 1], sum, lambda box: box.append(3)),
    "nested list": make_object_case(lambda: ([[2]],), lambda x: x[0][0][0], lambda x: x[0][0].insert(0, 5)),
    "long list of lists": make_object_case(
        lambda: [[2] for _ in range(99)], lambda box: box[70][0], lambda box: box[70].insert(0, 5)
    ),
    "array": make_object_case(lambda: np.array([[1.0, 2.0]]), lambda box: box[0, 1], assign_item((0, 1))),
    "array item": make_object_case(lambda: np.array([1, 2]), lambda box: box[1], assign_item(1)),
    "array row": make_object_case(lambda: np.full((3, 2), 2.0), lambda box: box[-1][0], assign_item(2)),
    "large array": make_object_case(lambda: np.full((99, 99), 2.0), np.max, assign_item((98, 98))),
    "object array": make_object_case(lambda: np.array([2], object), lambda box: box[0], assign_item(0)),
    "dict": make_object_case(lambda: {"k": 2}, lambda box: box["k"], assign_item("k")),
    "new key": make_object_case(dict, lambda box: box.get("k", 2), assign_item("k")),
    "defaultdict": make_object_case(lambda: defaultdict(lambda: 2), lambda box: box["k"], assign_item("k")),
    "deque": make_object_case(lambda: deque([2], 1), lambda box: box[0], lambda box: box.append(5)),
    "set": make_object_case(lambda: {2}, sum, lambda box: box.add(3)),
    "namespace": make_object_case(lambda: SimpleNamespace(k=2), lambda box: box.k, assign_k),
    "new attribute": make_object_case(SimpleNamespace, lambda box: getattr(box, "k", 2), assign_k),
    "slots": make_object_case(SlottedSettings, lambda box: box.k, assign_k),
    "getattr": make_object_case(Settings, lambda box: box["k"], assign_k),
    "Value": make_object_case(lambda: [Value(2)], lambda x: x[0].data, lambda x: setattr(x[0], "data", 5)),
    "Value grad": make_object_case(lambda: Value(0), lambda x: x.grad + 2, lambda x: setattr(x, "grad", 3)),
    "compared Value": make_object_case(
        lambda: [Value(0)], lambda x: 5 if 2 * x[0] > 1 else 2, lambda x: setattr(x[0], "data", 1)
    ),
    "replaced Value": make_object_case(lambda: [Value(2)], lambda x: x[0].data, assign_item(0, Value(5))),
    "network": make_object_case(
        lambda: nn.MLP.from_theta([[[1, 2]]]), lambda net: net.theta[1][0, 1], lambda net: net.roll([1, 5])
    ),
    "context variable": make_object_case(lambda: ContextVar("k"), lambda x: x.get(2), lambda x: x.set(5)),
    "Series": make_object_case(lambda: pd.Series({"k": 2.0}), lambda box: box["k"], assign_item("k")),
    "function": make_object_case(lambda: [lambda: 2], lambda box: box[0](), assign_item(0, lambda: 5)),
}


@pytest.mark.parametrize("name", GUARD_CASES)
def test_change_of_outside_state_retraces(name):
    read_state, change_state = GUARD_CASES[name]()
    traces = []

    def f(theta, row=None):
        traces.append(1)
        return read_state() * theta[0] ** 2

    fast, objective = jit(f), Objective(f, 1, [[0.0]])
    tabulator = Tabulator(lambda theta, row: [f(theta)], np.zeros((9, 1)))
    for expected in 18, 45:
        assert (tabulator([3.0]).values[8, 0], fast([3.0])[0], objective([3.0])[0]) == (expected,) * 3
        trace_count = len(traces)
        assert (tabulator([3.0]).values[8, 0], fast([3.0])[0], objective([3.0])[0]) == (expected,) * 3
        assert len(traces) == trace_count
        change_state()


def test_state_of_user_operation_and_penalty_is_guarded():
    k, lam = 2.0, 1.0
    scale = autodiff.define_op("scale", lambda x: k * x, lambda x, out: k)
    objective = Objective(lambda t, row: scale(t[0]), 1, [[0.0]], penalty=lambda t: lam * t[0])
    descent = Descent(objective, [0.0], lr=1)
    descent.epoch([0], 1)
    k, lam = 5.0, 10.0
    descent.epoch([0], 1)
    assert descent.theta[0] == -3 - 15


def test_change_of_unread_state_does_not_retrace():
    traces, settings, options = [], SimpleNamespace(k=2, epoch=0), {"k": 1, "epoch": 0}
    fast = jit(lambda t: traces.append(1) or settings.k * options["k"] * t[0])
    for epoch in range(3):
        settings.epoch = options["epoch"] = epoch
        random.random()
        assert fast([1.0])[0] == 2
    assert traces == [1]


def test_only_the_length_and_items_that_are_read_are_guarded():
    traces, items, X = [], [2, 0], np.ones((3, 2))
    fast = jit(lambda t: traces.append(1) or (items[0] * len(items) + X.shape[0] * X[-1][0]) * t[0])
    assert fast([1.0])[0] == 7
    items[1] = X[0, 0] = 9
    assert fast([1.0])[0] == 7 and traces == [1]
    for change_state, expected in [
        (lambda: items.append(0), 9),
        (lambda: items.__setitem__(0, 1), 6),
        (lambda: X.__setitem__(2, 2), 9),
    ]:
        change_state()
        assert fast([1.0])[0] == expected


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
    assert traces == [1]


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


def test_clearing_a_cache_retraces():
    schedule = Schedule()
    get_k = functools.cache(lambda: schedule.k)
    fast = jit(lambda t: get_k() * t[0])
    get_k()
    schedule.k = 5
    assert fast([1.0])[0] == 2
    get_k.cache_clear()
    assert fast([1.0])[0] == 5


def test_a_generator_that_a_cache_creates_is_detected():
    get_rng = functools.cache(lambda: np.random.default_rng(0))
    with pytest.raises(TraceError, match="draws random numbers"):
        jit(lambda t: t[0] * (get_rng().random() < 0.9999))([1.0])


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        yield pool


@pytest.mark.parametrize("call_number", [1, 2, 3])
def test_verification_keeps_what_another_thread_changes(pool, monkeypatch, call_number):
    schedule, log, call_numbers, sine = Schedule(), [], itertools.count(1), np.sin

    def update_state():
        schedule.k = 5
        log.append("update")
        return random.random()

    def run_other_thread(x):
        if next(call_numbers) == call_number:
            draws.append(pool.submit(update_state).result())
        return sine(x)

    def f(theta):
        log.append("call")
        return schedule.k * theta[0] + np.sin(0.0)

    random.seed(0)
    draws = []
    monkeypatch.setattr(np, "sin", run_other_thread)  # verification does not search a library's functions
    assert jit(f)([3.0])[0] == 15
    assert schedule.k == 5 and "update" in log
    expected = random.Random(0)
    assert [*draws, random.random()] == [expected.random(), expected.random()]


@pytest.mark.parametrize("name", FAITHFUL)
def test_a_faithful_function_compiles_while_another_thread_runs(pool, name):
    assert_matches_eager([name], THETA, make_rows())


def test_a_counter_or_a_generator_is_detected_while_another_thread_runs(pool):
    schedule = Schedule()

    def count_calls(theta):
        schedule.k += 1
        return theta[0] * (schedule.k > 1000)

    for f in count_calls, lambda theta: theta[0] * (np.random.rand() < 0.9999):
        with pytest.raises(TraceError, match="must be deterministic"):
            jit(f)([1.0])


@pytest.mark.parametrize("is_node", [lambda z: isinstance(z, Value), lambda z: type(z) is Value])
def test_type_test_with_no_branch_is_refused_although_no_verified_row_shows_it(is_node):
    def f(t):
        return t[0] * (1 + is_node(t[0]) * (t[0] > 3))

    assert autodiff.value_and_grad(f)([4.0])[0] == 8
    with pytest.raises(TraceError, match="type of a number"):
        jit(f)([1.0])


def test_type_test_that_takes_the_same_branch_on_both_engines_compiles():
    assert jit(lambda t: sum(t[0]) if isinstance(t[0], list) else t[0] ** 2)([3.0])[0] == 9
