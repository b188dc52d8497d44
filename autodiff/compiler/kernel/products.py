"""Matrix products. A BLAS call costs more than most of these do, and would start threads of its own.

A matrix is an address with strides. `x_row` is the distance between the rows of x, and so on.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

from numba import int64

from autodiff.compiler.kernel import blocks
from autodiff.compiler.kernel.blocks import ACCUMULATE, ADD_BIAS, OVERWRITE, run_dot_block, run_product_block
from autodiff.compiler.kernel.vectors import (
    broadcast,
    fma,
    gather_strided,
    limit_code_size,
    load_scalar,
    load_vector,
    njit_function,
    njit_inline,
    njit_macro,
    store_scalar,
    store_vector,
    sum_lanes,
)
from autodiff.compiler.opcodes import LANES

_MAX_PANEL_DEPTH = 64  # columns of a column-major matrix whose rows in one block stay in the L1 cache


@njit_inline
def _get_block_size(remaining, max_size):
    """Blocks are of nearly equal size, since a small one has too few sums to hide the latency of each."""
    block_count = (remaining + max_size - 1) // max_size
    if block_count <= 2:
        return remaining if block_count == 1 else (remaining + 1) >> 1
    return max_size - 1 if remaining <= block_count * (max_size - 1) else max_size


@njit_function
def _multiply_matrices(
    height, width, depth, a, a_row, a_column, x, x_row, c, c_row, mode, bias, bias_stride, prefetch
):
    """c[i, j] = Σₖ a[i, k] · x[k, j]. If `width` < LANES it reads and writes past the end of each row."""
    limit_code_size()
    while depth:
        panel_depth = _get_block_size(depth, _MAX_PANEL_DEPTH) if a_column > 1 and width > LANES else depth
        i = 0
        while i < height:
            m, j, a_i = _get_block_size(height - i, blocks.PRODUCT_BLOCK_ROWS), 0, a + i * a_row
            while j < width:
                n = _get_block_size((width - j + LANES - 1) >> 3, blocks.PRODUCT_BLOCK_VECTORS)
                overlap = max(j + n * LANES - width, 0) if width >= LANES else 0
                run_product_block(
                    m, n, panel_depth, a_i, a_row, a_column, x + j, x_row, c + i * c_row + j, c_row,
                    overlap, mode, bias + i * bias_stride, bias_stride, a_i + prefetch,
                )  # fmt: skip
                j += n * LANES
            i += m
        a, x = a + panel_depth * a_column, x + panel_depth * x_row
        depth, mode = depth - panel_depth, ACCUMULATE


@njit_function
def _add_row_dots(height, width, depth, x, x_row, y, y_row, c, c_row, c_column, prefetch):
    """c[i, j] += Σₜ x[i, t] · y[j, t]."""
    limit_code_size()
    j, vector_count = 0, depth // blocks.REGISTER_LANES
    while j < width and vector_count:
        n, i, y_j = _get_block_size(width - j, blocks.DOT_BLOCK_COLUMNS), 0, y + j * y_row
        next_address = y_j + prefetch
        while i < height:
            m, c_ij = _get_block_size(height - i, blocks.DOT_BLOCK_ROWS), c + i * c_row + j * c_column
            run_dot_block(
                m, n, vector_count, x + i * x_row, x_row, y_j, y_row, c_ij, c_row, c_column, next_address
            )
            i, next_address = i + m, next_address + y_row
        j += n
    for t in range(vector_count * blocks.REGISTER_LANES, depth):
        for j in range(width):
            add_scaled(height, load_scalar(y + j * y_row + t), x + t, x_row, c + j * c_column, c_row)


@njit_function
def add_scaled(length, scale, x, x_stride, c, c_stride):
    """c[i] += scale · x[i]."""
    limit_code_size()
    i = 0
    while x_stride == 1 and c_stride == 1 and i + LANES <= length:
        store_vector(c + i, fma(scale, load_vector(x + i), load_vector(c + i)))
        i += LANES
    while i < length:
        store_scalar(c + i * c_stride, load_scalar(c + i * c_stride) + scale * load_scalar(x + i * x_stride))
        i += 1


@njit_function
def sum_squares(length, x, stride):
    limit_code_size()
    even, odd, i = broadcast(0.0), broadcast(0.0), 0
    while stride == 1 and i + 2 * LANES <= length:
        first, second = load_vector(x + i), load_vector(x + i + LANES)
        even, odd, i = fma(first, first, even), fma(second, second, odd), i + 2 * LANES
    total = sum_lanes(even + odd)
    while i < length:
        total, i = total + load_scalar(x + i * stride) * load_scalar(x + i * stride), i + 1
    return total


@njit_macro
def run_product(height, width, depth, w, w_row, w_column, bias, bias_stride, x, x_row, result):
    """result[j, t] = bias[j] + Σᵢ w[j, i] · x[i, t]. A `bias` of 0 is no bias."""
    zero, one = int64(0), int64(1)
    if width == 1 and w_row == 1 and height >= LANES:  # the vectors lie along the columns of w
        _multiply_matrices(
            one, height, depth, x, one, x_row, w, w_column, result, one, int64(OVERWRITE), w, zero, zero
        )
        if bias:
            add_scaled(height, 1.0, bias, bias_stride, result, one)
    elif width == 1 and w_column == 1 and x_row == 1 and depth >= LANES:  # or along its rows
        for j in range(0, height, LANES):
            store_vector(result + j, 0.0)
        if bias:
            add_scaled(height, 1.0, bias, bias_stride, result, one)
        _add_row_dots(height, one, depth, w, w_row, x, zero, result, one, one, zero)
    else:
        mode, bias, bias_stride = (ADD_BIAS, bias, bias_stride) if bias else (OVERWRITE, w, zero)
        _multiply_matrices(
            height, width, depth, w, w_row, w_column, x, x_row, result, width, mode, bias, bias_stride, zero
        )


@njit_macro
def run_outer(height, width, depth, d, d_row, x, x_row, c, c_row, c_column, scratch, prefetch):
    """c[j, i] += Σₜ d[j, t] · x[i, t]."""
    if c_row != 1 and c_column == 1:  # transpose c, so that its contiguous direction is j
        height, width, d, d_row, x, x_row, c_row, c_column = width, height, x, x_row, d, d_row, 1, c_row
        prefetch = 0
    # Vectors along j need d transposed, and waste their padding. Vectors along t need their lanes summed.
    padded_height = (height + LANES - 1) & -LANES
    cost_along_j = (padded_height * width + 8 * height) * depth
    cost_along_t = height * width * (depth + 24 + 8 * (depth % LANES))
    if c_row == 1 and height >= LANES and cost_along_j < cost_along_t:
        stride = padded_height | LANES  # an odd number of cache lines, so that rows do not evict each other
        for start in range(0, height, LANES):
            j = min(start, height - LANES)
            for t in range(depth):
                store_vector(scratch + t * stride + j, gather_strided(d + j * d_row + t, d_row))
        mode, zero, one = int64(ACCUMULATE), int64(0), int64(1)
        _multiply_matrices(
            width, height, depth, x, x_row, one, scratch, stride, c, c_column, mode, x, zero, prefetch
        )
    else:
        _add_row_dots(height, width, depth, d, d_row, x, x_row, c, c_row, c_column, prefetch)
