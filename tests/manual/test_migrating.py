"""The recipe in docs/migrating.md that takes a network to PyTorch, run as it stands on the page."""

import re
from pathlib import Path

import pytest
import textbook
from numpy.testing import assert_allclose

import nn

torch = pytest.importorskip("torch", reason="install torch to run the recipe in docs/migrating.md")
F = torch.nn.functional


@pytest.fixture(scope="module")
def to_torch():
    page = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
    (recipe,) = re.findall(r'```python title="torch"\n(.*?)```', page, re.DOTALL)
    exec(recipe, namespace := {})
    return namespace["to_torch"]


@pytest.mark.parametrize("output", ["softmax", "sigmoid", "linear"])
def test_pytorch_computes_the_same_outputs_cost_and_update(to_torch, output):
    m, lam, lr = 6, 2, 0.1
    thetas, X, Y = textbook.random_problem([3, 5, 4, 2], m, seed=0)
    net = nn.MLP.from_theta(thetas, ["relu", "tanh"], output)
    model = to_torch(net)
    z, y = model[:-1](torch.tensor(X)), torch.tensor(Y)
    J = {
        "softmax": F.cross_entropy(z, y),
        "sigmoid": F.binary_cross_entropy_with_logits(z, y, reduction="sum") / m,
        "linear": F.mse_loss(z, y, reduction="sum") / (2 * m),
    }[output]
    assert_allclose(model[-1](z).detach(), net.predict(X))
    assert_allclose(J.item(), nn.backprop(net, X, Y).J)

    J.backward()
    weights, biases = [layer.weight for layer in model[::2]], [layer.bias for layer in model[::2]]
    torch.optim.SGD([{"params": weights, "weight_decay": lam / m}, {"params": biases}], lr).step()
    for theta, weight, bias in zip(nn.backprop(net, X, Y, lam=lam).step(lr).theta.values(), weights, biases):
        assert_allclose(torch.column_stack([bias, weight]).detach(), theta)
