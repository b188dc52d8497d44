"""The kernel's blocked matrix products equal NumPy's at every alignment of the sizes with the blocks."""

import numpy as np
from compiled_reference import assert_close, run_kernel
from hypothesis import example, given
from hypothesis import strategies as st

import autodiff


@given(st.integers(1, 34), st.integers(1, 140), st.integers(1, 200), st.sampled_from("CF"))
@example(25, 130, 9, "F")  # three panels, and a last vector that overlaps the one before
def test_product_and_its_gradient_match_numpy(height, depth, row_count, order):
    rng = np.random.default_rng(0)
    W, X = rng.normal(size=(height, depth)), rng.normal(size=(row_count, depth))

    def compute_loss(theta, x):
        return autodiff.sum(autodiff.dot(w, x) ** 2 for w in theta.reshape(W.shape, order=order))

    Z = X @ W.T
    expected = np.sum(Z**2), (2 * Z.T @ X).ravel(order)
    assert_close(run_kernel(compute_loss, W.ravel(order), X), expected, 1e-12)
