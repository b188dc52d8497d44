"""The eager engine beside micrograd: building a graph and running backward on it."""

import gc
import random
import sys
import timeit
import tracemalloc
from functools import partial
from itertools import pairwise

import micrograd.engine
import micrograd.nn
from timing import format_microseconds, measure_best_times, print_table

import autodiff
import nn

sys.setrecursionlimit(100_000)  # micrograd sorts its graph by recursion


def run_expression(Value):
    """The computation whose results micrograd publishes, as in tests/cases/micrograd_readme.json."""
    a, b = Value(-4.0), Value(2.0)
    c, d = a + b, a * b + b**3
    c = c + (c + 1)
    c = c + (1 + c + -a)
    d = d + (d * 2 + (b + a).relu())
    d = d + (3 * d + (b - a).relu())
    square = (c - d) ** 2
    (square / 2.0 + 10.0 / square).backward()
    return a, b


def rosenbrock(Value):
    x = [Value(k / 100) for k in range(100)]
    sum(100 * (b - a**2) ** 2 + (1 - a) ** 2 for a, b in pairwise(x)).backward()
    return x


def make_network_passes(sizes, m):
    """The same ReLU network in both libraries, each as a function that runs one pass."""
    random.seed(0)
    peer = micrograd.nn.MLP(sizes[0], sizes[1:])
    thetas = [[[w.data for w in (unit.b, *unit.w)] for unit in layer.neurons] for layer in peer.layers]
    X = [[random.random() for _ in range(sizes[0])] for _ in range(m)]

    def run_pass(net):
        outputs = [net(x) for x in X]
        sum((a - 1) ** 2 for out in outputs for a in (out if isinstance(out, list) else [out])).backward()
        return [w for unit in net.layers[0].neurons[:3] for w in unit.w[:5]]

    return partial(run_pass, peer), partial(run_pass, nn.MLP.from_theta(thetas, "relu", "linear"))


def measure_peak_bytes(function):
    gc.collect()
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measure_uncollected_time(function):
    """The best time of one call with the garbage collector, most of micrograd's cost, turned off."""
    times = []
    for _ in range(5):
        gc.collect()
        times += timeit.repeat(function, number=1, repeat=2)  # timeit disables the collector
    return min(times)


def measure_case(name, peer, product):
    for a, b in zip(peer(), product()):
        assert abs(a.grad - b.grad) <= 1e-9 * abs(a.grad)
    peer_time, product_time = measure_best_times(peer, product, seconds=0.3)
    return [
        name,
        format_microseconds(peer_time),
        format_microseconds(product_time),
        f"{peer_time / product_time:.1f}×",
        f"{measure_uncollected_time(peer) / measure_uncollected_time(product):.1f}×",
        f"1/{measure_peak_bytes(peer) / measure_peak_bytes(product):.0f}",
    ]


if __name__ == "__main__":
    value_classes = micrograd.engine.Value, autodiff.Value
    cases = [
        ("micrograd's README expression", *[partial(run_expression, V) for V in value_classes]),
        ("Rosenbrock, 100 variables", *[partial(rosenbrock, V) for V in value_classes]),
        ("400-25-10 × 1", *make_network_passes([400, 25, 10], 1)),
        ("2-16-16-1 × 100", *make_network_passes([2, 16, 16, 1], 100)),
    ]
    print_table(
        ["Graph", "micrograd µs", "glassgrad µs", "Ratio", "Without garbage collection", "Peak memory"],
        (measure_case(*case) for case in cases),
    )
