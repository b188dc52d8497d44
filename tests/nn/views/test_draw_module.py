"""nn.draw of any Module: the graph folded to its parameters and recorded groups."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import BLUE, Picture, parse_number
from small_modules import Line, Recurrence, Residual

import autodiff
import nn
from autodiff import Value
from nn.views.diagram.folding import FoldedDiagram, fold_graph, partition_range


def make_matrix(*shape):
    return np.vectorize(Value, otypes=[object])(np.random.default_rng(shape).normal(0, 0.4, shape))


class RNN(nn.Module):
    def __init__(self):
        self.W, self.U, self.V = make_matrix(2, 2), make_matrix(2), make_matrix(1, 2)

    def __call__(self, xs):
        h = np.zeros(2)
        for x in xs:
            h = nn.record("h", np.tanh(self.W @ h + self.U * x))
        return self.V @ h


class Attention(nn.Module):
    def __init__(self):
        self.E, self.Q, self.V = make_matrix(5, 12), make_matrix(12, 12), make_matrix(1, 12)

    def __call__(self, tokens):
        history, outputs = [], []
        for token in tokens:
            history.append(x := nn.record("embedding", autodiff.take(self.E, token)))
            weights = nn.record("attention", autodiff.softmax(np.array(history) @ (self.Q @ x)))
            outputs.extend(self.V @ nn.record("residual", x + np.array(weights) @ np.array(history)))
        return outputs


def get_edges(picture):
    return {tuple(element_id.split("-to-")) for element_id in picture.elements if "-to-" in element_id}


def test_recurrence_shows_value_and_delta_of_each_call():
    picture = Picture(nn.draw(nn.backprop(Recurrence(), [1.0, 1.0, 1.0], [0])))
    for call, h in enumerate([1, 1.5, 1.75]):
        title, *_, value, delta = picture.get_lines(f"group-0-{call}")
        assert (title, parse_number(value), parse_number(delta)) == (
            f"h[{call}]",
            h,
            1.75 * 0.5 ** (2 - call),
        )
    assert parse_number(picture.get_lines("parameters-0")[-1]) == 1.75 * (2 * 0.5 + 1)  # h[2] = w² + w + 1
    assert get_edges(picture) == {
        *(("parameters-0", f"group-0-{call}") for call in range(3)),
        ("group-0-0", "group-0-1"),
        ("group-0-1", "group-0-2"),
        ("group-0-2", "loss"),
    }


def test_skip_connection_has_both_paths_with_their_flows():
    p = nn.backprop(Residual(), [1.0], [0])  # δ is 8 at the output
    assert FoldedDiagram(p, max_rows=10).flows == {
        ("parameters-0", "group-0-0"): 32,
        ("parameters-1", "group-1-0"): 16,
        ("group-0-0", "group-1-0"): 24,
        ("group-0-0", "group-2-0"): 8,
        ("group-1-0", "group-2-0"): 8,
        ("group-2-0", "loss"): 8,
    }


@pytest.mark.parametrize("step_count", [4, 20, 300])
def test_two_unit_rnn_fits_slide(step_count):
    picture = Picture(nn.draw(nn.backprop(RNN(), np.sin(np.arange(step_count)), [1])))
    assert picture.width <= 1330 and picture.height <= 830 and not picture.find_overlaps()
    assert {"h[0]", f"h[{step_count - 1}]"} <= set(picture.get_lines())
    boxes = {element_id for element_id in picture.get_ids("group-") if "-to-" not in element_id}
    assert {target for source, target in get_edges(picture) if source == "parameters-0"} == boxes


def test_middle_calls_share_box_with_mean_magnitudes():
    picture = Picture(nn.draw(nn.backprop(Recurrence(), np.zeros(10), [1]), digits=6))
    title, size, *_, delta = picture.get_lines("group-0-2")
    assert (title, size) == ("h[2…6]", "5 calls × 1 value") and ("group-0-2", "group-0-2") in get_edges(
        picture
    )
    assert parse_number(delta) == pytest.approx(sum(0.5 ** (9 - t) for t in range(2, 7)) / 5, rel=1e-5)


def test_attention_has_one_box_for_each_name():
    picture = Picture(nn.draw(nn.backprop(Attention(), [0, 1, 2, 3, 4, 0, 1, 2], np.zeros(8))))
    assert [picture.get_lines(f"group-{k}-0")[0] for k in range(3)] == ["embedding", "attention", "residual"]
    assert {("group-0-0", "group-1-0"), ("group-0-0", "group-2-0")} < get_edges(picture)
    assert picture.width <= 1330 and not picture.find_overlaps() and "undefined" not in picture.text


def test_module_without_records_shows_parameters_and_cost():
    model = Line()
    model.feature_names = ("mass",)
    picture = Picture(nn.draw(nn.backprop(model, [3.0], [5])))
    assert "x = [mass: 3],  output = [7],  y = [5]" in picture.get_lines()
    rows = [line.strip() for line in picture.get_lines("parameters-0")[-6:]]
    assert rows == ["slope", "2", "6", "intercept", "1", "2"]
    assert picture.get_lines("loss") == ["J = 2"] and "nn.record" in picture.text


def test_batch_shows_means_and_batch_gradient():
    picture = Picture(nn.draw(nn.backprop(Residual(), [[1.0], [-2.0]], [0, 0])))  # the outputs are 8 and −16
    assert list(map(parse_number, picture.get_lines("group-2-0")[-2:])) == [-4, 12]
    assert parse_number(picture.get_lines("parameters-0")[-1]) == (8 * 4 + 16 * 8) / 2


def test_stages_and_sheet_omit_numbers():
    p = nn.backprop(Residual(), [1.0], [1])  # h = 2, and its δ is 7·(1 + 3)
    forward, backward = (
        Picture(nn.draw(p, stage=s, notation="deeplearning.ai")) for s in ("forward", "backward")
    )
    assert forward.get_lines("group-0-0") == ["h", "value", "2"] and "dZ" not in forward.text
    assert backward.get_lines("group-0-0") == ["h", " dZ", " 28"]
    sheet = Picture(nn.draw(p, answers=False, title="Quiz"))
    assert "28" not in sheet.text and BLUE not in sheet.svg and sheet.get_lines("title")[0] == "Quiz"


def test_recorded_name_is_literal_text():
    class Named(Line):
        def __call__(self, x):
            return nn.record('<b>"a:b\\N', nn.record("same node", self.slope * x[0]))

    picture = Picture(nn.draw(nn.backprop(Named(), [1.0], [0])))
    assert picture.get_lines("group-1-0")[0] == '<b>"a:b\\N' and ("group-0-0", "group-1-0") in get_edges(
        picture
    )


def test_many_names_are_limited():
    class Deep(Line):
        def __call__(self, x):
            h = self.slope
            for k in range(200):
                h = nn.record(f"h{k}", h.sin())
            return h

    picture = Picture(nn.draw(nn.backprop(Deep(), [1.0], [0])))
    assert "171 names" in picture.get_lines() and picture.width < 1330


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 99), st.booleans()), min_size=1, max_size=15))
def test_flows_out_of_node_sum_to_its_gradient(steps):
    nodes, grouped_nodes = [leaf := Value(1.0)], [leaf]
    for i, j, is_grouped in steps:  # every partial derivative is positive, so magnitudes add up
        nodes.append((nodes[i % len(nodes)] + 2 * nodes[j % len(nodes)]).sqrt())
        grouped_nodes += [nodes[-1]] * is_grouped
    (root := autodiff.sum(nodes)).backward()
    flows = fold_graph([[node] for node in (*grouped_nodes, root)])
    for k, node in enumerate(grouped_nodes):
        assert sum(flow for (source, _), flow in flows.items() if source == k) == pytest.approx(node.grad)


@given(st.integers(0, 30), st.integers(1, 8))
def test_partition_covers_range_in_order(count, max_parts):
    parts = partition_range(count, max_parts)
    assert [k for part in parts for k in part] == list(range(count)) and len(parts) == min(count, max_parts)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda p: nn.draw(p.net), TypeError, "nn.backprop"),
        (lambda p: nn.draw(p, unit=(2, 1)), ValueError, "does not apply"),
        (lambda p: nn.draw(p, edges="D"), ValueError, "does not apply"),
        (lambda p: nn.draw(p, max_units=0), ValueError, "from 1 to 32"),
    ],
)
def test_invalid_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.backprop(Line(), [1.0], [0]))
