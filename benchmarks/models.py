"""Models written with scalar Values, beside JAX and PyTorch with tensors: loss plus gradient in float64."""

import gc
import time
import timeit
from functools import partial

import jax
import numpy as np
from models_scalar import ConvolutionalNetwork, RecurrentNetwork, Transformer
from models_tensor import PEERS, get_arrays, make_jax_calls, make_torch_call
from timing import format_microseconds, measure_best_times, print_table

import autodiff
import nn
from autodiff.compiler.program import Program
from autodiff.compiler.tracing import trace_function

LOSS = "softmax_cross_entropy"
TUNED = [(Transformer, 27, 16, 4, 16), (RecurrentNetwork, 8, 32, 8, 20), (ConvolutionalNetwork, 12, 4, 3, 10)]
UNTUNED = [  # never tune the compiler to these
    (Transformer, 41, 24, 3, 21),
    (Transformer, 13, 10, 2, 7),
    (Transformer, 19, 12, 2, 36),
    (RecurrentNetwork, 5, 13, 3, 20),
    (RecurrentNetwork, 11, 50, 17, 35),
    (ConvolutionalNetwork, 8, 3, 3, 10),
    (ConvolutionalNetwork, 20, 6, 5, 7),
]


def format_case(model_type, *sizes):
    return f"{model_type.__name__}{sizes}"


def measure_calls(cases):
    for model_type, *sizes in cases:
        model = model_type(*sizes)
        for row_count in 1, 32:
            X, Y = model.make_data(np.random.default_rng(1), row_count)
            compiled = partial(nn.objective(model, X, Y, LOSS), model.unroll())
            peers = [make_torch_call(model, X, Y), *make_jax_calls(model, X, Y)]
            loss, gradient = compiled()
            assert compiled.func.is_compiled
            for peer_loss, peer_gradients in (peer() for peer in peers):
                expected = np.concatenate(
                    [np.ravel(np.asarray(peer_gradients[k])) for k in get_arrays(model)]
                )
                np.testing.assert_allclose(loss, float(peer_loss), rtol=1e-11)
                np.testing.assert_allclose(gradient, expected, rtol=1e-9, atol=1e-11)
            own_time, torch_time, *jax_times = measure_best_times(
                compiled, *peers, rounds=8, seconds=0.06, pause=0.1
            )
            ratio = min(torch_time, *jax_times) / own_time
            times = map(format_microseconds, (torch_time, min(jax_times), own_time))
            yield [format_case(model_type, *sizes), str(row_count), *times, f"{ratio:.2f}×"]


def compute_loss(model, x, y):
    return sum(autodiff.logsumexp(logits) - autodiff.take(logits, k) for logits, k in zip(model(x), y))


def measure_compilation(model_type, *sizes):
    """Tracing and planning alone, beside a forward and a backward pass of the same function on Values."""
    model = model_type(*sizes)
    [x], [y] = model.make_data(np.random.default_rng(1), 1)
    parameters = model.parameters()

    def compute_row_loss(theta, x_row, y_row):
        return compute_loss(model.with_parameters(theta), x_row.reshape(x.shape).tolist(), y_row)

    def run_eager():
        compute_loss(model, x.tolist(), y).backward()

    def compile_model():
        return Program(trace_function(compute_row_loss, len(parameters), [x.size, y.size]))

    eager_time, compile_time = (
        min(timeit.repeat(function, gc.enable, time.process_time, repeat=3, number=1))
        for function in (run_eager, compile_model)
    )
    return [
        format_case(model_type, *sizes),
        f"{len(parameters):,}",
        f"{compile_model().plan.instruction_count:,}",
        f"{eager_time * 1e3:.1f}",
        f"{compile_time * 1e3:.1f}",
        f"{compile_time / eager_time:.1f}",
    ]


def measure_first_gradient(model_type, *sizes, clock=time.perf_counter):
    """From a model and 32 rows to a gradient, with both libraries loaded; for JAX, its fastest variant."""
    model = model_type(*sizes)
    (X, Y), theta = model.make_data(np.random.default_rng(1), 32), model.unroll()

    def measure_call(function):
        return timeit.timeit(function, gc.enable, clock, number=1)

    own_times, jax_times = [], []
    for _ in range(3):
        own_times.append(measure_call(lambda: nn.objective(model, X, Y, LOSS)(theta)))
        for k in range(len(PEERS[model_type][2])):
            jax.clear_caches()
            jax_times.append(measure_call(make_jax_calls(model, X, Y)[k]))
    own_time, jax_time = min(own_times), min(jax_times)
    times = (f"{seconds * 1e3:,.0f}" for seconds in (jax_time, own_time))
    return [format_case(model_type, *sizes), *times, f"{jax_time / own_time:.2f}×"]


if __name__ == "__main__":
    header = ["Model", "First call of jax.jit ms", "First gradient ms", "Ratio"]
    print_table(header, (measure_first_gradient(*case) for case in TUNED + UNTUNED))
    header = ["Model", "Weights", "Instructions", "Eager pass ms", "Trace and plan ms", "In eager passes"]
    print_table(header, (measure_compilation(*case) for case in TUNED + UNTUNED))
    for cases in TUNED, UNTUNED:
        print_table(["Model", "Batch", "PyTorch µs", "JAX µs", "glassgrad µs", "Ratio"], measure_calls(cases))
