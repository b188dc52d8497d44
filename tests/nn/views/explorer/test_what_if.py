"""What if, in a browser. The page's numbers are held to `nn.backprop` on the changed network."""

import math
from functools import partial

import numpy as np
import pytest
from explorer_driver import in_both_browsers, parse_number

import autodiff
import nn
from autodiff import OPS, where

DIGITS = 12
approx = partial(pytest.approx, rel=1e-9, abs=1e-11)
cube = autodiff.define_op("cube", lambda x: x**3, lambda x, out: 3 * x**2)


def apply_every_operation(z):
    """An activation through every operation of the table, each inside its domain and with its own factor."""
    u, v = z.sigmoid(), 0.5 + z.cos() / 3
    special_arguments = {
        "arccosh": [1 + u],
        "where": [z > 0, u, v],
        "dot": [u, v, z, u],
        "relu": [z],
        "abs": [z],
    }
    arguments = {
        name: [u, v][: len(op.slopes) if name not in ("sum", "logsumexp") else 2] for name, op in OPS.items()
    }
    terms = [OPS[name](*operands) for name, operands in (arguments | special_arguments).items()]
    terms += [
        cube(z),
        where(z <= 0.1, z, 0.0),
        where(z < 9, z, autodiff.sqrt(0 * z)),
        autodiff.minimum(z, math.inf),
    ]
    return autodiff.sum(term / (20 + k) for k, term in enumerate(terms))


def open_what_if(open_page, p):
    page = open_page(nn.explore(p, digits=DIGITS))
    page.click_element("#what-if-toggle")
    return page


def select_variable(page, element_id):
    select = f"(list) => (list.value = '{element_id}', list.dispatchEvent(new Event('change')))"
    page.map_elements("#variable", select)


def read_number(page, selector):
    return parse_number(page.get_text(selector).rpartition("= ")[2].removesuffix("."))


def assert_shows_pass(page, p, row=0):
    assert read_number(page, "#cost") == approx(p.J)
    actual = page.get_numbers()
    for quantity in ("z", "a", "delta"):
        for l, array in getattr(p, quantity).items():
            for j, x in enumerate(np.atleast_2d(array)[row], 1):
                assert actual[f"{quantity}-{l}-{j}"] == approx(x)
    for l, D in p.D.items():
        for j, row_of_D in enumerate(D, 1):
            select_variable(page, f"unit-{l + 1}-{j}")
            labels = [x for key, x in page.get_numbers().items() if key.startswith("label")]
            assert labels == approx(row_of_D[0 if p.net.has_bias else 1 :].tolist())


@pytest.mark.parametrize(
    ("browser_name", "activation", "output", "loss", "m"),
    [
        ("chromium", apply_every_operation, "linear", None, 1),
        ("firefox-esr", apply_every_operation, "linear", None, 1),
        ("chromium", "relu", "softmax", "cross_entropy", 3),
        ("chromium", "tanh", "softmax", "squared_error", 1),
        ("chromium", "sigmoid", "sigmoid", "cross_entropy", 2),
        ("chromium", "tanh", "linear", lambda a, y: abs(a[0] - y[0]) + a[1] ** 4, 1),
    ],
)
def test_page_matches_backprop_at_random_weights(open_page, activation, output, loss, m):
    rng, has_bias = np.random.default_rng(0), output != "sigmoid"
    X, Y = rng.normal(size=(m, 2)), np.eye(2)[np.arange(m) % 2]
    net = nn.MLP([2, 3, 2], activation, output, seed=0, bias=has_bias)
    page = open_what_if(open_page, nn.backprop(net, X, Y, loss, lam=0.3))
    if m > 1:
        page.click_element("#sequences button", str(m - 1))
    for l, theta in net.theta.items():
        for j, i in np.ndindex(theta.shape):
            if i or has_bias:
                net.weight(l, j + 1, i).data = value = round(rng.normal(), 2)
                select_variable(page, f"weight-{l}-{j + 1}-{i}")
                page.fill_field("#value", str(value))
    X[-1, 1] = -0.75
    page.click_element("#unit-1-2")
    page.fill_field("#value", "-0.75")
    assert_shows_pass(page, nn.backprop(net, X, Y, loss, lam=0.3), m - 1)


@in_both_browsers
def test_prediction_is_the_tangent_and_descent_and_reset_move_every_weight(open_page):
    p = nn.backprop(nn.MLP.from_theta([[[1, 2]]], output="linear"), [3], [4])  # z = 7, δ = 3 and J = 4.5
    page = open_what_if(open_page, p)

    def read_changes():
        return [read_number(page, selector) for selector in ("#slope", "#predicted", "#actual")]

    page.fill_field("#value", "2.5")
    assert read_changes() == approx([9, 4.5, 4.5**2 / 2 - 4.5])
    page.click_element("#reset")
    page.click_element("#unit-2-1")
    page.map_elements("#change", "(slider) => slider.focus()")
    page.press_keys("ArrowRight", "ArrowRight")
    assert page.get_numbers()["a-2-1"] == approx(7.02)
    assert read_changes() == approx([3, 0.06, 3.02**2 / 2 - 4.5])

    page.fill_field("#rate", "fast")
    page.click_element("#descend")
    assert page.get_ids("[aria-invalid=true]") == {"rate"}
    page.fill_field("#rate", "0.05")
    page.click_element("#descend")
    assert read_changes()[1:] == approx([-0.05 * (3**2 + 9**2), 1.5**2 / 2 - 4.5])
    assert_shows_pass(page, nn.backprop(p.step(0.05), [3], [4]))
    page.click_element("#reset")
    assert_shows_pass(page, p)
    page.press_keys("Escape")
    assert page.get_text("#title") == "The network and its example" and "z-2-1" not in page.get_numbers()


def test_value_outside_the_domain_is_undefined_until_reset(open_page):
    p = nn.backprop(nn.MLP.from_theta([[[0, 1]]], output=autodiff.log), [1], [1])
    page = open_what_if(open_page, p)
    for text in ("1e300", "-1"):
        page.fill_field("#value", text)
    page.click_element("#descend")
    assert math.isnan(read_number(page, "#cost"))
    page.click_element("#reset")
    assert_shows_pass(page, p)


@pytest.mark.parametrize(
    ("sizes", "activation", "reason"),
    [
        ([7, 1, 1], "tanh", "6 units"),
        ([1, 1, 1], lambda z: z if z > 0 else 0.1 * z, "cannot branch"),
        ([1, 1, 1], lambda z: autodiff.take([z, -z], where(z > 0, 0.0, 1.0)), "take"),
        ([1, 1, 1], lambda z: z.tanh() if isinstance(z, autodiff.Value) else z, "another result"),
    ],
)
def test_page_says_why_what_if_is_absent(open_page, sizes, activation, reason):
    page = open_page(nn.explore(nn.backprop(nn.MLP(sizes, activation, seed=0), [1] * sizes[0], [1])))
    assert reason in page.get_text("#notes") and page.get_style("#what-if-toggle", "display") == "none"
