"""`check_engine` on a small engine in micrograd's style, with one line changed at a time."""

import pytest

import autodiff
from autodiff import check_engine

SOURCE = """
import math

class Node:
    def __init__(self, data, inputs=()):
        self.data, self.grad, self.inputs, self.propagate = data, 0.0, inputs, lambda: None

    def __add__(self, other):
        other = other if isinstance(other, Node) else Node(other)
        total = Node(self.data + other.data, (self, other))
        def propagate():
            self.grad += total.grad
            other.grad += total.grad
        total.propagate = propagate
        return total

    def __mul__(self, other):
        other = other if isinstance(other, Node) else Node(other)
        product = Node(self.data * other.data, (self, other))
        def propagate():
            self.grad += other.data * product.grad
            other.grad += self.data * product.grad
        product.propagate = propagate
        return product

    def apply_unary(self, data, derivative):
        result = Node(data, (self,))
        def propagate():
            self.grad += derivative * result.grad
        result.propagate = propagate
        return result

    def __pow__(self, n):
        assert not isinstance(n, Node)
        return self.apply_unary(self.data**n, n * self.data ** (n - 1))

    def tanh(self):
        y = Node(math.tanh(self.data), (self,))
        def propagate():
            self.grad += (1 - y.data**2) * y.grad
        y.propagate = propagate
        return y

    def relu(self): return self.apply_unary(max(self.data, 0), self.data > 0)
    def log(self): return self.apply_unary(math.log(self.data + 1e-9), 1 / self.data)
    def swish(self):
        s = 1 / (1 + math.exp(-self.data))
        return self.apply_unary(self.data * s, s + self.data * s * (1 - s))
    def __neg__(self): return self * -1
    def __sub__(self, other): return self + other * -1
    def __rsub__(self, other): return -self + other
    def __truediv__(self, other): return self * other**-1
    def __rtruediv__(self, other): return self**-1 * other
    __radd__, __rmul__ = __add__, __mul__

    def backward(self):
        order, visited = [], set()
        def visit(node):
            if node not in visited:
                visited.add(node)
                for parent in node.inputs:
                    visit(parent)
                order.append(node)
        visit(self)
        self.grad = 1.0
        for node in order[::-1]:
            node.propagate()
"""


def build_engine(old="", new=""):
    assert old in SOURCE
    namespace = {}
    exec(compile(SOURCE.replace(old, new, 1), "mine.py", "exec"), namespace)
    return namespace["Node"]


def test_correct_engines_pass():
    report = check_engine(build_engine())
    assert report and "a ** b" in str(report) and "not supported" in str(report)
    assert check_engine(autodiff.Value)


PREORDER = (
    "order.insert(0, node)\n                for parent in node.inputs:\n                    visit(parent)"
)
POSTORDER = (
    "for parent in node.inputs:\n                    visit(parent)\n                order.append(node)"
)
EQUAL_BY_DATA = (
    "def __eq__(self, other): return self.data == other.data\n    def __hash__(self): return 0\n    "
)


@pytest.mark.parametrize(
    ("old", "new", "cause", "operation"),
    [
        ("self.grad = 1.0", "pass", "seed", ""),
        ("order[::-1]", "order", "order", ""),
        ("order[::-1]", "[self]", "order", ""),
        ("visited.add(node)", "pass", "order", ""),
        (POSTORDER, PREORDER, "order", ""),
        ("__radd__", EQUAL_BY_DATA + "__radd__", "order", ""),
        ("self.grad += total.grad", "self.grad = total.grad", "accumulation", "a + b"),
        ("other.grad += self.data", "other.grad = self.data", "accumulation", "a * b"),
        ("self.grad += (1 -", "self.grad = (1 -", "accumulation", "a.tanh()"),
        ("self.grad += other.data", "self.grad += self.data", "derivative", "a * b"),
        ("(1 - y.data**2) * y.grad", "1 - y.data**2", "chain_rule", "a.tanh()"),
        ("other.data * product.grad", "other.data", "chain_rule", "a * b"),
        ("other.grad += total.grad", "other.grad += 1", "chain_rule", "a + b"),
        ("y.data**2", "self.data**2", "derivative", "a.tanh()"),
        ("y.propagate = propagate", "y.propagate = propagate()", "error", "a.tanh()"),
        ("** (n - 1)", "** n", "derivative", "a ** 3"),
        ("self.data > 0", "1", "derivative", "a.relu()"),
        ("s + self.data * s", "self.data * s", "derivative", "a.swish()"),
        ("-self + other", "self - other", "value", "3 - a"),
        ("self**-1 * other", "self / other", "value", "3 / a"),
        ("math.tanh(self.data), (self,)", "math.tanh(self.data), ()", "parents", "a.tanh()"),
    ],
)
def test_first_failure_names_cause_and_operation(old, new, cause, operation):
    report = check_engine(build_engine(old, new))
    assert not report
    assert (report.failures[0].cause, report.failures[0].operation) == (cause, operation)
    assert operation in report.verdict and "mine.py, line" in str(report)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (3.0, "takes a class"),
        (float, r"\.data"),
        (dict, "to make a node"),
        (build_engine("def backward", "def run"), "backward"),
    ],
)
def test_unusable_argument_is_refused(argument, message):
    with pytest.raises(TypeError, match=message):
        check_engine(argument)


def test_foreign_node_is_referred_to_check_engine():
    node = build_engine()(2.0)
    for call in (
        lambda: autodiff.explain(node, node),
        lambda: autodiff.draw(node),
        lambda: autodiff.check_gradient(lambda x: node * 2, 1.0),
        lambda: autodiff.check_gradient(abs, node),
        lambda: autodiff.check_gradient(abs, [node]),
    ):
        with pytest.raises(TypeError, match=r"check_engine\(Node\)"):
            call()


def test_missing_reflected_operator_is_listed_as_not_supported():
    report = check_engine(build_engine("__rmul__", "rmul"))
    rows = [" ".join(line.split()) for line in str(report).splitlines()]
    assert "3 * a not supported" in rows and "3 - a ok" in rows
