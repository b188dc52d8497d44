"""Finding, by trying them, the layouts of data and the sizes with which a network's code runs."""

import ast
import contextlib
import random
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from autodiff.trees import TreePath, format_path
from nn._internal.validation import Array
from nn.checking.code.conventions.arguments import (
    UnboundParameterError,
    list_returned_names,
    list_roles,
)
from nn.checking.code.conventions.harness import EXAMPLE_COUNT, LAYOUTS, OVERRIDDEN_ROLES, Harness, Layout
from nn.checking.code.conventions.networks import (
    NetworkCode,
    NetworkInstance,
    Values,
    list_forward_names,
    select_functions,
)
from nn.checking.code.conventions.request import CheckRequest, UnsupportedCodeError
from nn.checking.code.loading import LoadError
from nn.checking.code.names import PREACTIVATION_NAME, get_role, has_function_role
from nn.checking.code.oracle.parameters import walk_arrays
from nn.checking.code.oracle.snapshot import StateSnapshot

# These all differ, and differ from EXAMPLE_COUNT, so that a wrong layout or a missing transpose raises.
_INPUT_SIZE, _HIDDEN_SIZES, _OUTPUT_SIZES = 4, (7, 6), (3, 1)
_OUTPUT_ACTIVATIONS = ("softmax", "sigmoid", "linear", "identity")
_DIGIT_COUNT = 10  # code for MNIST often has its number of classes as a literal
_CONSTRUCTION, _FORWARD_PASS, _BACKWARD_PASS, _CERTAIN_FAILURE = range(4)

type Constructor = Callable[[Values], NetworkInstance]


class HarnessSearch:
    """Tries one pipeline of `code` with every layout.

    harnesses  those in which it runs, batches first, without any two that compute the same
    raising    those in which only the backward pass raises
    error      why there is none: the first exception among the guesses that got furthest
    """

    def __init__(
        self, request: CheckRequest, code: NetworkCode, pipeline: tuple[str, ...], learning_rate: float
    ) -> None:
        self.request, self.pipeline = request, pipeline
        self.harnesses: list[Harness] = []
        self.raising: list[Harness] = []
        self.error: BaseException = UnsupportedCodeError("it is not clear how to construct its weights")
        self.failure_rank = -1
        self._accepts_several_inputs = False
        self._fingerprints: set[bytes] = set()
        source = "".join(ast.unparse(x.node) for x in request.module.statements if x.node)
        costs = select_functions(request.functions, "cost").values()
        activation = next((name for name in ("tanh", "relu") if repr(name) in source), "sigmoid")
        self._output_activation = next((x for x in _OUTPUT_ACTIVATIONS if repr(x) in source), activation)
        self._settings: dict[str, Any] = {
            "epochs": 1,
            "learning_rate": learning_rate,
            "coefficient": learning_rate,
            "lam": 0.7 if any("lam" in list_roles(cost) for cost in costs) else 0.0,
            "keep_probability": 1.0,
            "activation": activation,
            "seed": 0,
        }
        size_groups = [_OUTPUT_SIZES, (_DIGIT_COUNT,)] if str(_DIGIT_COUNT) in source else [_OUTPUT_SIZES]
        for output_sizes, constructor in product(size_groups, code.constructors):
            for layout, output_size in product(LAYOUTS, output_sizes):
                for harness in self._connect_forward(constructor, layout, output_size):
                    self._connect_backward(harness)
            if self.harnesses:
                break

    @contextlib.contextmanager
    def _record_failure(self, stage: int, harness: Harness | None = None) -> Iterator[None]:
        """Record an exception instead of raising it, and undo what the block does to the network."""
        snapshot = StateSnapshot(harness.instance.params, []) if harness else None
        try:
            yield
        except (Exception, SystemExit) as error:
            rank = _CERTAIN_FAILURE if isinstance(error, (LoadError, NameError)) else stage
            # A mismatch of shapes is the usual result of a wrong guess, so it says the least.
            rank = 2 * rank + (not isinstance(error, (ValueError, IndexError)) or "shape" not in str(error))
            if rank > self.failure_rank:
                self.error, self.failure_rank = error, rank
        finally:
            if snapshot:
                snapshot.restore_objects(is_final=True)

    def _construct_harness(
        self, constructor: Constructor, layout: Layout, sizes: list[int]
    ) -> Harness | None:
        scale = min(1, 3 / sizes[0] ** 0.5)  # many inputs would saturate the first layer
        values = self._settings | {
            "input_size": sizes[0],
            "hidden_size": sizes[1],
            "hidden_sizes": sizes[1:-1],
            "output_size": sizes[-1],
            "sizes": sizes.copy(),
            "activations": [self._settings["activation"]] * (len(sizes) - 2) + [self._output_activation],
            "generator": np.random.default_rng(0),
            "inputs": layout.arrange(np.random.default_rng(0).normal(0, scale, (EXAMPLE_COUNT, sizes[0]))),
            "targets": layout.arrange(_make_targets(sizes[-1])),
            "example_count": 1 if layout.example_axis is None else EXAMPLE_COUNT,
        }
        self.request.override_globals({role: values[role] for role in OVERRIDDEN_ROLES})
        _seed_generators()
        with self._record_failure(_CONSTRUCTION):
            return Harness(self.request, constructor(values), layout, values, pipeline=self.pipeline)
        return None

    def _connect_forward(self, constructor: Constructor, layout: Layout, output_size: int) -> list[Harness]:
        """A harness for each candidate for the outputs, at the first input size with which there is any."""
        if not (
            base := self._construct_harness(constructor, layout, [_INPUT_SIZE, *_HIDDEN_SIZES, output_size])
        ):
            return []
        # Code that is written for one size shows that size in its first arrays, with or without a bias.
        lengths = [n for _, _, array in walk_arrays(base.instance.params) for n in array.shape][:8]
        input_sizes = dict.fromkeys([_INPUT_SIZE, *lengths, *(n - 1 for n in lengths)])
        # With one input, a column of features passes for a batch, which hides a missing transpose.
        min_size = 2 if self._accepts_several_inputs else 1
        for input_size in sorted((n for n in input_sizes if n >= min_size), key=lambda n: n == 1):
            harnesses: list[Harness] = []
            base = self._construct_harness(constructor, layout, [input_size, *_HIDDEN_SIZES, output_size])
            for name in list_forward_names(base.instance.functions) if base else ():
                assert base is not None
                if not harnesses or has_function_role(name, "forward"):
                    with self._record_failure(_FORWARD_PASS, base):
                        harnesses += _list_output_candidates(replace(base, forward_name=name))
            if harnesses:
                self._accepts_several_inputs |= input_size > 1 and layout.example_axis is not None
                return harnesses
        return []

    def _connect_backward(self, base: Harness) -> None:
        for targets in _list_target_encodings(base):
            harness = replace(base, values=base.values | {"targets": targets})
            with self._record_failure(_BACKWARD_PASS, harness):
                try:
                    self._probe_backward(harness)
                except Exception as error:
                    self.raising += [harness] if _may_be_bug(harness, error) else []
                    raise

    def _probe_backward(self, harness: Harness) -> None:
        """Keep `harness` if its pipeline changes the outputs or returns a gradient."""
        outputs = _compute_seeded_outputs(harness)
        _seed_generators()
        result = harness.run_backward()
        if not harness.uses_targets():
            raise UnsupportedCodeError(f"it is not clear how {self.pipeline[0]} gets the targets")
        new_outputs = _compute_seeded_outputs(harness)
        harness.is_step = not np.array_equal(outputs, new_outputs)
        arrays = [new_outputs] if harness.is_step else [array for _, _, array in walk_arrays(result)]
        may_return_gradient = len(self.pipeline) == 1 and not has_function_role(self.pipeline[0], "train")
        if not arrays or not (harness.is_step or may_return_gradient):
            return
        fingerprint = b"".join(np.float32(array).tobytes() for array in (outputs, *arrays))
        if fingerprint not in self._fingerprints:
            self._fingerprints.add(fingerprint)
            self.harnesses.append(harness)


def _seed_generators() -> None:
    np.random.seed(0)
    random.seed(0)


def _compute_seeded_outputs(harness: Harness) -> Array:
    _seed_generators()  # dropout would pass for a change of the weights
    return harness.compute_outputs()[0]


def _may_be_bug(harness: Harness, error: Exception) -> bool:
    """Whether the backward pass raised for a mismatch of shapes, or under a course's own call."""
    is_specified = not isinstance(error, UnboundParameterError) and (harness.is_exact or harness.is_nielsen)
    is_mismatch = "shape" in str(error) or "dimension" in str(error)
    return (is_specified or is_mismatch) and not isinstance(error, (UnsupportedCodeError, LoadError))


def _make_labels(output_size: int) -> NDArray[np.intp]:
    return np.arange(1, EXAMPLE_COUNT + 1) % max(output_size, 2)


def _make_targets(output_size: int) -> Array:
    return np.eye(max(output_size, 2))[_make_labels(output_size)][:, -output_size:]


def _list_output_candidates(harness: Harness) -> list[Harness]:
    """Run the forward pass, and give a harness for each array that may be the outputs."""
    params = harness.instance.params
    before = {path: array for path, _, array in walk_arrays(params)} if harness.instance.is_object else {}
    result, _ = harness.call_forward()
    is_labels = isinstance(result, np.ndarray) and np.array_equal(result, np.round(result.astype(float)))
    if is_labels and not any(has_function_role(name, "forward") for name in harness.instance.functions):
        harness = replace(harness, reads_locals=True)
        result, _ = harness.call_forward()
    names = list_returned_names(harness.instance.functions[harness.forward_name])
    candidates: list[tuple[TreePath, str, Array]] = []
    for path, leaf, array in walk_arrays(params if result is None else result):
        is_float = np.asarray(leaf).dtype.kind == "f"
        if is_float and not (result is None and np.array_equal(before.get(path, ()), array)):
            is_named = len(names) > 1 and path and isinstance(path[0], int) and path[0] < len(names)
            candidates.append((path, format_path((names[path[0]], *path[1:]) if is_named else path), array))
    candidates = [x for x in candidates if _get_output_size(harness.layout, x[2])]
    candidates = [x for x in candidates if not PREACTIVATION_NAME.search(x[1])] or candidates
    candidates = [x for x in candidates if not np.array_equal(x[2], harness.values["inputs"])]
    if harness.reads_locals:
        candidates = [x for x in candidates if not np.array_equal(x[2], np.round(x[2]))][-1:]
    if not candidates:
        raise UnsupportedCodeError(f"{harness.forward_name} gave no array of outputs")
    named = [x for x in candidates if get_role(x[1]) == "outputs"]
    chosen = {x[0]: x[2] for x in [*named[-1:], candidates[0], candidates[-1]]}
    harnesses = []
    for path, outputs in chosen.items():
        output_size = _get_output_size(harness.layout, outputs)
        targets = np.reshape(harness.layout.arrange(_make_targets(output_size)), outputs.shape)
        harnesses.append(replace(harness, output_path=path, targets=targets))
    return harnesses


def _get_output_size(layout: Layout, outputs: Array) -> int:
    """The number of outputs for each example, or 0 if `outputs` does not fit `layout`."""
    if layout.example_axis is None:
        output_size = outputs.size if outputs.squeeze().ndim <= 1 else 0
    else:
        fits = outputs.ndim in (1, 2) and outputs.shape[layout.example_axis] == EXAMPLE_COUNT
        output_size = outputs.size // EXAMPLE_COUNT if fits else 0
    return 0 if output_size in _HIDDEN_SIZES else output_size


def _list_target_encodings(harness: Harness) -> list[Any]:
    """Shaped like the outputs, then arranged like the inputs, then as class labels."""
    layout, output_size = harness.layout, _get_output_size(harness.layout, harness.targets)
    labels = _make_labels(output_size)
    encodings = [harness.targets, layout.arrange(_make_targets(output_size))]
    return [*encodings, int(labels[0]) if layout.example_axis is None else labels]
