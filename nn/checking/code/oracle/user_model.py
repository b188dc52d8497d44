"""A user's loss and gradient as pure functions of the parameter values."""

import contextlib
import math
import random
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from autodiff.trees import format_path
from nn.checking.code.isolation import isolate_user_code
from nn.checking.code.names import BIAS_NAME
from nn.checking.code.oracle.parameters import (
    Arrays,
    ParameterArray,
    convert_to_floats,
    pair_by_name,
    pair_by_position,
    walk_arrays,
)
from nn.checking.code.oracle.snapshot import StateSnapshot, view_as_array


class GradientCallError(Exception):
    """The user's `gradient()` or `step()` raised the exception that is this one's cause."""


class UserModel:
    """Calls the user's functions, each time from the saved state and with the same random seed.

    parameters      the arrays that are checked; set by `find_parameters`
    frozen_names    those of them that get no gradient or no update, which may be intended
    allows_penalty  whether the gradient may have an L1 or L2 term that the loss lacks
    allows_factors  whether a positive factor for each array may be intended
    """

    def __init__(self, params: Any, loss: Callable[[], Any], function: Callable[[], Any], is_step: bool):
        self.is_step = is_step
        self.function_name = "step()" if is_step else "gradient()"
        self.arrays = [ParameterArray(params, *leaf) for leaf in walk_arrays(params) if leaf[2].size]
        if not self.arrays:
            raise TypeError(
                "params must be an array, a list, tuple or dict of arrays, or an object with arrays in its "
                f"attributes, but found no array in the {type(params).__name__} given"
            )
        # Zeros block the gradient, whatever their array is named.
        self._weights = [
            x for x in self.arrays if x.has_weight_name or (x.is_writable and not x.initial_values.any())
        ]
        self.parameters: list[ParameterArray] = []
        self.frozen_names: set[str] = set()
        self.constant_bias_names: list[str] = []  # numbers that the loss reads and that get no gradient
        self.tied_names: dict[str, str] = {}  # the parameter that each alias shares memory with
        self.suspect_function_name = ""  # if set, every other function is known to be right
        self.allows_penalty, self.allows_factors = False, is_step
        self.stays_near_given_values = False  # whether draw_point perturbs the user's own parameters
        self.is_pairing_ambiguous = False
        self.calls_loss_first = False  # for a backward pass that reads the cache of a forward pass
        self.gradient_epsilon = 0.0
        self.snapshot = StateSnapshot(params, [loss, function])
        self._loss, self._function = loss, function
        self._arrays_by_name = {array.name: array for array in self.arrays}
        self._aliases: list[tuple[ParameterArray, str, np.ndarray]] = []  # with the owner and indices in it
        self._pair = pair_by_name
        self._optimizer_state: list[Any] = []
        self._step_result: Any = None

    @property
    def parameter_names(self) -> list[str]:
        """The names of `parameters`, in order."""
        return [array.name for array in self.parameters]

    @contextlib.contextmanager
    def isolate_calls(self) -> Iterator[None]:
        """Isolate the user's code, and restore its objects on exit."""
        with isolate_user_code(), self.snapshot.protect_state():
            yield

    def compute_loss(self, point: Arrays, seed: int = 0) -> float:
        """The loss with the arrays named in `point` set to its values."""
        self.prepare_call(point, seed)
        return self._call_loss()

    def compute_gradient(self, point: Arrays, seed: int = 0) -> Arrays:
        """The gradient at `point` by parameter name. For a step, the values before it minus those after."""
        if self.is_step:
            return self._compute_updates(point, self.parameters, seed)
        result = self.call_function(point, seed)
        paired = self._pair([*self.parameters, *(alias for alias, _, _ in self._aliases)], result)
        for alias, owner, indices in self._aliases:
            part = paired.pop(alias.name, None)
            if part is None or owner not in paired or part.shape != indices.shape:
                continue
            # Tied arrays may each hold the whole gradient, or each hold the part that is due to their use.
            if paired[owner].size > indices.max() and not np.array_equal(paired[owner].flat[indices], part):
                addend = np.bincount(indices.ravel(), part.ravel(), paired[owner].size)
                paired[owner] = paired[owner] + addend.reshape(paired[owner].shape)
        return paired

    def has_loss_side_effects(self, point: Arrays) -> bool:
        """Whether loss() changes a parameter, as a function that also trains does."""
        self.compute_loss(point)
        return any(x.read_values(point[x.name], self.snapshot) is not point[x.name] for x in self.parameters)

    def draw_random_numbers(self) -> list[float]:
        """The next number of each generator, which tells how many numbers the last call consumed."""
        return [generator.random() for generator in self.snapshot.generators]

    def find_parameters(self) -> None:
        """Tell the parameters from data, caches and optimizer state, by experiment."""
        self._aliases, self._optimizer_state, self._pair = [], [], pair_by_name
        self.calls_loss_first = False
        find_arrays = self._find_updated_arrays if self.is_step else self._find_paired_arrays
        try:
            arrays = find_arrays()
        except GradientCallError:
            self.calls_loss_first = True
            arrays = find_arrays()
        point = self._draw_trial_point(arrays)
        omitted = [
            array
            for array in self.arrays
            if array not in arrays
            and not array.is_scalar
            and (array.has_weight_name or not array.is_attribute)
            and all(array.find_indices_in(other) is None for other in arrays)
            and (self._is_declared_weight(array, point) or self._is_loss_input(array, point))
        ]
        if not arrays and (not omitted or any(walk_arrays(self._step_result))):
            raise ValueError(
                "step() changed no array in params that loss() depends on. It must update them, in place or "
                "by rebinding, and loss() must run the forward pass; a returned value is ignored"
            )
        self.frozen_names = {x.name for x in omitted if arrays and (x.is_attribute or not x.has_weight_name)}
        # They keep their values, since a scalar named `bias` may also be the input of a bias unit.
        self.constant_bias_names = [
            x.name
            for x in self.arrays
            if x.is_scalar and x not in arrays and BIAS_NAME.search(x.name) and self._is_loss_input(x, point)
        ]
        self._separate_aliases([array for array in self.arrays if array in arrays or array in omitted])
        if self.is_step:
            self._find_optimizer_state(point)
        if not self._aliases:
            self._promote_parameters(point)

    def _promote_parameters(self, point: Arrays) -> None:
        """Give the code float64 copies of float32 parameters, if it computes the same loss from them."""
        arrays = [x for x in self.parameters if isinstance(x.original, np.ndarray) and x.epsilon > 1e-10]
        is_promotable = False
        with contextlib.suppress(Exception):  # the code may insist on its own dtype
            expected = self.compute_loss(point) if arrays else math.nan
            for array in arrays:
                array.is_promoted = True
            if arrays and self.compute_gradient(point):
                is_promotable = math.isclose(self.compute_loss(point), expected, rel_tol=1e-2)
        for array in arrays:
            array.is_promoted = is_promotable

    def _find_paired_arrays(self) -> list[ParameterArray]:
        result = self.call_function({})
        views = [view_as_array(leaf) for _, leaf, _ in walk_arrays(result)]
        float_views = [view for view in views if view is not None and view.dtype.kind == "f"]
        self.gradient_epsilon = max((float(np.finfo(view.dtype).eps) for view in float_views), default=0.0)
        point = next(self._generate_trial_points())
        if paired := pair_by_name(self.arrays, result):
            # An object's cached Z1 is no parameter, although the gradient may hold a dZ1. Nor is a velocity
            # v["W1"], which pairs with the same entry as W1 does.
            use_counts = Counter(map(id, paired.values()))
            return [
                x
                for x in self.arrays
                if x.name in paired
                for is_named in [x.has_weight_name and use_counts[id(paired[x.name])] == 1]
                if is_named or not x.is_attribute or self._is_loss_input(x, point)
            ]

        self._pair = pair_by_position
        inputs = [array for array in self.arrays if self._is_loss_input(array, point)]
        named = [array for array in inputs if array.has_weight_name]
        for arrays in self.arrays, inputs, [array for array in inputs if not array.is_scalar], named:
            if arrays and (paired := pair_by_position(arrays, result)):
                is_same_shape = all(paired[array.name].shape == array.shape for array in arrays)
                is_unique = is_same_shape and len({array.shape for array in arrays}) == len(arrays)
                self.is_pairing_ambiguous = not is_unique and any(
                    isinstance(key, str) or array.is_attribute for array in arrays for key in array.path
                )
                return arrays
        returned = [f"{format_path(path) or 'an array'} {x.shape}" for path, _, x in walk_arrays(result)]
        expected = [f"{array.name} {array.shape}" for array in inputs or self.arrays]
        raise ValueError(
            f"gradient() must return one array for each parameter ({', '.join(expected[:8])}), in the "
            "structure of params or in a dict by name, "
            f"but returned {', '.join(returned[:8]) or repr(result)}"
        )

    def _find_updated_arrays(self) -> list[ParameterArray]:
        """The arrays that the loss reads and that a step changes, starting from their previous values."""
        arrays: list[ParameterArray] = []
        rejected: list[ParameterArray] = []
        # Zeros and saturated units block the gradient, so another point may uncover more arrays.
        for round_index, trial_point in enumerate(self._generate_trial_points()):
            point = trial_point | self._draw_trial_point([x for x in arrays if x.name not in trial_point])
            remaining = [array for array in self.arrays if array not in arrays and array not in rejected]
            if round_index > 1 and not any(array in self._weights for array in remaining):
                break
            try:
                updates = self._compute_updates(point, remaining)
            except GradientCallError:
                if round_index == 0:
                    raise
                continue  # the point is outside the model's domain
            changed = [array for array in remaining if updates[array.name].any()]
            point |= self._draw_trial_point([x for x in changed if not x.initial_values.any()])
            for array in changed:
                is_parameter = self._is_loss_input(array, point) and not self._is_overwritten(array, point)
                (arrays if is_parameter else rejected).append(array)
        return arrays

    def _generate_trial_points(self) -> Iterator[Arrays]:
        """The user's own point without its zeros, then random weights of both signs at several scales."""
        yield self._draw_trial_point([array for array in self._weights if not array.initial_values.any()])
        for seed, scale in enumerate([1, 2**-8, 4, 2**-8, 1], 1):
            yield self.draw_weights(seed, scale)

    def draw_weights(self, seed: int, scale: float) -> Arrays:
        """Random values of both signs for the arrays that are named like weights or hold only zeros."""
        generator = np.random.default_rng(seed)
        point = self._draw_trial_point(self._weights, seed)
        return {name: scale * generator.choice([-1, 1], x.shape) * x for name, x in point.items()}

    def _is_loss_input(self, array: ParameterArray, point: Arrays) -> bool:
        """Whether the loss depends on `array`, which is no state that the forward pass itself changes."""
        values = self._draw_trial_point([array], seed=100)[array.name]
        expected = self.compute_loss(point)
        for index, changes in enumerate(self._generate_trial_points() if array in self._weights else [{}]):
            base = point | changes if index else point
            with contextlib.suppress(Exception):  # an index or a size cannot be a random float
                expected = self.compute_loss(base) if index else expected
                actual = self.compute_loss(base | {array.name: values})
                is_modified = array.read_values(values, self.snapshot) is not values
                if actual != expected and not (math.isnan(actual) and math.isnan(expected)):
                    return array.has_weight_name or not is_modified
        return False

    def _is_declared_weight(self, array: ParameterArray, point: Arrays) -> bool:
        """Whether `array` was listed as a weight and is left unchanged, as one behind dead units is."""
        is_listed = self.is_step and array.has_weight_name and not array.is_attribute
        return is_listed and not self._compute_updates(point, [array])[array.name].any()

    def _is_overwritten(self, array: ParameterArray, point: Arrays) -> bool:
        """Whether a step shuffles `array`, or gives it values that are independent of its previous ones."""
        results = []
        for seed in 100, 101:
            before = self._draw_trial_point([array], seed)[array.name]
            self.call_function(point | {array.name: before})
            after = array.read_values(before, self.snapshot)
            if after is not before and not array.has_weight_name and np.isin(after, before).all():
                return True
            results.append(after)
        return results[0].shape == results[1].shape and np.allclose(
            results[0], results[1], rtol=1e-12, atol=1e-12
        )

    def _find_optimizer_state(self, point: Arrays) -> None:
        """Find the velocities that earlier steps left, so that every checked step starts from zeros."""
        expected = self.compute_loss(point)
        self.call_function(point)
        shapes = {array.shape for array in self.parameters}
        originals = {id(array.original) for array in self.parameters}
        candidates = [
            original
            for original, saved in self.snapshot.arrays
            if id(original) not in originals and saved.shape in shapes and saved.any()
            for versions in [map(convert_to_floats, self.snapshot.find_current_versions(original))]
            if any(values is not None and not np.array_equal(values, saved) for values in versions)
        ]
        for candidate in candidates:
            self._optimizer_state.append(view_as_array(candidate))
            if self.compute_loss(point) != expected:
                self._optimizer_state.pop()

    def _separate_aliases(self, arrays: list[ParameterArray]) -> None:
        owners: list[ParameterArray] = []
        for array in sorted(arrays, key=lambda array: -array.initial_values.size):
            for owner in owners:
                if (indices := array.find_indices_in(owner)) is not None:
                    self._aliases.append((array, owner.name, indices))
                    self.tied_names[array.name] = owner.name
                    break
            else:
                owners.append(array)
        self.parameters = [array for array in arrays if array in owners]

    def _draw_trial_point(self, arrays: list[ParameterArray], seed: int = 0) -> Arrays:
        """Small positive values, exact in float16, which are within the domain of most models."""
        generator = np.random.default_rng(seed)
        return {
            x.name: generator.integers(1, 128, x.shape) / 2 ** (7 + x.initial_values.size.bit_length() // 2)
            for x in arrays
        }

    def _compute_updates(self, point: Arrays, arrays: list[ParameterArray], seed: int = 0) -> Arrays:
        self._step_result = self.call_function(point, seed)
        updates = {}
        for array in arrays:
            before = point.get(array.name, array.initial_values)
            after = array.read_values(before, self.snapshot)
            is_same_size = after.squeeze().shape == before.squeeze().shape
            # An array of another shape has no update; its values, made nonzero, show what reaches it.
            updates[array.name] = before - after.reshape(before.shape) if is_same_size else np.abs(after) + 1
        return updates

    def prepare_call(self, point: Arrays, seed: int = 0) -> None:
        """Restore the saved state, assign `point` and seed the random generators."""
        self.snapshot.restore_objects()
        for view in self._optimizer_state:
            view[...] = 0
        for name, values in point.items():
            self._arrays_by_name[name].write_values(np.asarray(values), self.snapshot)
        random.seed(seed)
        np.random.seed(seed)
        for _ in range(seed):
            self.draw_random_numbers()

    def _call_loss(self) -> float:
        result = self._loss()
        values = convert_to_floats(result)
        if values is None or values.size != 1:
            description = type(result).__name__ if values is None else f"an array of shape {values.shape}"
            raise TypeError(
                f"loss() must return one number, but returned {description}: select or sum the cost"
            )
        return float(values.item())

    def call_function(self, point: Arrays, seed: int = 0) -> Any:
        """What the user's gradient or step returns at `point`. Raises `GradientCallError` if it raises."""
        self.prepare_call(point, seed)
        if self.calls_loss_first:
            self._call_loss()
            random.seed(seed)
            np.random.seed(seed)
        try:
            return self._function()
        except Exception as error:
            raise GradientCallError from error
