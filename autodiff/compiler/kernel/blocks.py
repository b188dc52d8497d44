"""The inner loops of matrix products, as LLVM code for blocks whose sums stay in registers."""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import numba
from llvmlite import binding, ir
from numba.core import cgutils

from autodiff.compiler.kernel.vectors import (
    ADDRESS,
    F64,
    F64_VECTOR,
    I32,
    I64,
    define_intrinsic,
    emit_broadcast,
    emit_lane_sums,
    emit_load,
    emit_pointer,
    emit_shuffle,
    emit_store,
    emit_vector_call,
)
from autodiff.compiler.opcodes import LANES

_CPU_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (
    binding.get_host_cpu_features().flatten() if _CPU_FEATURES is None else _CPU_FEATURES
)
PRODUCT_BLOCK_ROWS, PRODUCT_BLOCK_VECTORS = (6, 4) if _HAS_AVX512 else (6, 1)
DOT_BLOCK_ROWS, DOT_BLOCK_COLUMNS = (8, 3) if _HAS_AVX512 else (4, 3)
REGISTER_LANES = 8 if _HAS_AVX512 else 4
_REGISTER = ir.VectorType(F64, REGISTER_LANES)

OVERWRITE, ADD_BIAS, ACCUMULATE = range(3)  # what a product does with its sums


def _define_for_each_shape(max_height, max_width, emit_block):
    """A function of (m, n, …) that runs `emit_block`'s code for an m × n block, unrolled for each shape."""

    def emit_switch(builder, m, n, *args):
        end = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(m, I64(LANES)), n), end)
        for height in range(1, max_height + 1):
            for width in range(1, max_width + 1):
                switch.add_case(I64(height * LANES + width), case := builder.append_basic_block())
                builder.position_at_end(case)
                emit_block(builder, height, width, *args)
                builder.branch(end)
        builder.position_at_end(end)

    return define_intrinsic(numba.types.none, [ADDRESS] * 20, emit_switch)


def _emit_row_pointers(builder, address, stride, count):
    """The start of each row, hidden from LLVM, which would otherwise chain an addition for each row."""
    identity = ir.InlineAsm(ir.FunctionType(I64, [I64]), "", "=r,0")
    starts = [builder.shl(builder.add(address, builder.mul(I64(i), stride)), I64(3)) for i in range(count)]
    return [builder.inttoptr(builder.call(identity, [start]), F64.as_pointer()) for start in starts]


def _emit_prefetch(builder, address, offset):
    """Request the cache line at an address plus an offset. A prefetch never faults, whatever the address."""
    byte_pointer = ir.IntType(8).as_pointer()
    line = builder.gep(emit_pointer(builder, address), [offset])
    signature = ir.FunctionType(ir.VoidType(), [byte_pointer, I32, I32, I32])
    function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(line, byte_pointer), I32(0), I32(2), I32(1)])


def _emit_sum_loop(builder, count, emit_factors):
    """sums[i][j] = Σ lefts[i] · rights[j] over k < count. `emit_factors(k)` loads lefts and rights."""
    entry, loop, exit_block = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    k = builder.phi(I64)
    lefts, rights = emit_factors(k)
    sums = []
    for left in lefts:
        with builder.goto_block(loop):
            builder.position_at_start(loop)
            partial_sums = [builder.phi(left.type) for _ in rights]
        sums.append([emit_vector_call(builder, "fmuladd", left, *pair) for pair in zip(rights, partial_sums)])
        for partial_sum, next_sum in zip(partial_sums, sums[-1]):
            partial_sum.add_incoming(left.type(None), entry)
            partial_sum.add_incoming(next_sum, loop)
    k.add_incoming(I64(0), entry)
    k.add_incoming(next_k := builder.add(k, I64(1)), loop)
    builder.cbranch(builder.icmp_signed("<", next_k, count), loop, exit_block)
    builder.position_at_end(exit_block)
    return sums


def _emit_product_block(
    builder, m, n, depth, a, a_row, a_column, x, x_row, c, c_row, overlap, mode, bias, bias_stride, prefetch
):
    """c[i, :] = Σₖ a[i, k] · x[k, :] for m rows of n vectors. The last vector starts `overlap` early."""
    a_rows = _emit_row_pointers(builder, a, a_row, m)
    x, c, bias = (emit_pointer(builder, address) for address in (x, c, bias))
    offsets = [I64(j * LANES) for j in range(n - 1)] + [builder.sub(I64((n - 1) * LANES), overlap)]

    def emit_factors(k):
        _emit_prefetch(builder, prefetch, builder.mul(k, I64(LANES)))
        a_offset, x_k = builder.mul(k, a_column), builder.gep(x, [builder.mul(k, x_row)])
        lefts = (emit_broadcast(builder, emit_load(builder, row, a_offset, F64)) for row in a_rows)
        return lefts, [emit_load(builder, x_k, offset) for offset in offsets]

    def emit_row_store(c_i, row):
        for offset, vector in reversed(list(zip(offsets, row))):  # the overlapping vector first
            emit_store(builder, c_i, offset, vector)

    sums = _emit_sum_loop(builder, depth, emit_factors)
    with builder.if_else(builder.icmp_signed("==", mode, I64(ACCUMULATE))) as (accumulating, overwriting):
        with accumulating:
            for i, row in enumerate(sums):
                c_i = builder.gep(c, [builder.mul(I64(i), c_row)])
                if n == 1:  # the previous block has already added the lanes of the overlap
                    lanes = F64_VECTOR([float(k) for k in range(LANES)])
                    is_new = builder.fcmp_ordered(
                        ">=", lanes, emit_broadcast(builder, builder.sitofp(overlap, F64))
                    )
                    row = [builder.select(is_new, row[0], F64_VECTOR(None))]
                emit_row_store(
                    c_i, [builder.fadd(emit_load(builder, c_i, k), v) for k, v in zip(offsets, row)]
                )
        with overwriting:
            has_bias = builder.icmp_signed("==", mode, I64(ADD_BIAS))
            for i, row in enumerate(sums):
                bias_i = emit_load(builder, bias, builder.mul(I64(i), bias_stride), F64)
                addend = emit_broadcast(builder, builder.select(has_bias, bias_i, F64(0.0)))
                emit_row_store(
                    builder.gep(c, [builder.mul(I64(i), c_row)]), [builder.fadd(v, addend) for v in row]
                )


def _emit_dot_block(builder, m, n, vector_count, x, x_row, y, y_row, c, c_row, c_column, prefetch):
    """c[i, j] += x[i, :] · y[j, :] for m rows of x and n rows of y."""
    x_rows, y_rows = _emit_row_pointers(builder, x, x_row, m), _emit_row_pointers(builder, y, y_row, n)
    c = emit_pointer(builder, c)

    def emit_factors(k):
        offset = builder.mul(k, I64(REGISTER_LANES))
        _emit_prefetch(builder, prefetch, offset)
        lefts = (emit_load(builder, row, offset, _REGISTER) for row in x_rows)
        return lefts, [emit_load(builder, row, offset, _REGISTER) for row in y_rows]

    for j, column in enumerate(zip(*_emit_sum_loop(builder, vector_count, emit_factors))):
        dots, c_j = emit_lane_sums(builder, column), builder.gep(c, [builder.mul(I64(j), c_column)])
        with builder.if_else(builder.icmp_signed("==", c_row, I64(1))) as (contiguous, strided):
            with contiguous:
                addend = emit_shuffle(builder, dots, dots, range(m))
                emit_store(
                    builder, c_j, I64(0), builder.fadd(emit_load(builder, c_j, I64(0), addend.type), addend)
                )
            with strided, cgutils.for_range(builder, I64(m)) as loop:
                offset, addend = builder.mul(loop.index, c_row), builder.extract_element(dots, loop.index)
                emit_store(builder, c_j, offset, builder.fadd(emit_load(builder, c_j, offset, F64), addend))


run_product_block = _define_for_each_shape(PRODUCT_BLOCK_ROWS, PRODUCT_BLOCK_VECTORS, _emit_product_block)
run_dot_block = _define_for_each_shape(DOT_BLOCK_ROWS, DOT_BLOCK_COLUMNS, _emit_dot_block)
