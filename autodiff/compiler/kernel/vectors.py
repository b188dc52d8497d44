"""A vector type of LANES doubles for Numba, and loads and stores at raw addresses.

An address is an integer that counts doubles, or 32-bit integers for the code. LLVM splits a vector over as
many registers as the processor needs.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, allow-untyped-decorators, allow-subclassing-any

import operator

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from autodiff.compiler.opcodes import LANES

# Counting references to arrays, which `_nrt` turns off, would take a sixth of a small call.
NJIT_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
njit_function = numba.njit(**NJIT_OPTIONS)
njit_inline = numba.njit(forceinline=True, **NJIT_OPTIONS)
# Numba optimises every callee again in each caller, so a level that is inlined before typing compiles sooner.
njit_macro = numba.njit(inline="always", **NJIT_OPTIONS)


class _VectorType(types.Type):
    pass


VECTOR, ADDRESS = _VectorType("Vector"), types.int64
F64, I64, I32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
F64_VECTOR, I64_VECTOR = ir.VectorType(F64, LANES), ir.VectorType(I64, LANES)
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, F64_VECTOR)
)


# Functions named emit_… write LLVM instructions with `builder`.


def emit_shuffle(builder, x, y, lanes):
    return builder.shuffle_vector(x, y, ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes)))


def emit_broadcast(builder, x):
    """x if it is a vector, else a vector with x in every lane."""
    if x.type == F64_VECTOR:
        return x
    vector = builder.insert_element(F64_VECTOR(None), x, I32(0))
    return emit_shuffle(builder, vector, vector, [0] * LANES)


def emit_pointer(builder, address, item_type=F64):
    return builder.inttoptr(builder.shl(address, I64(3 if item_type == F64 else 2)), item_type.as_pointer())


def emit_load(builder, pointer, offset, result_type=F64_VECTOR):
    return builder.load(builder.bitcast(builder.gep(pointer, [offset]), result_type.as_pointer()), align=8)


def emit_store(builder, pointer, offset, x):
    builder.store(x, builder.bitcast(builder.gep(pointer, [offset]), x.type.as_pointer()), align=8)


def emit_vector_call(builder, name, *args):
    vector_type = args[0].type
    signature = ir.FunctionType(vector_type, [vector_type] * len(args))
    function = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.{name}.v{vector_type.count}f64"
    )
    return builder.call(function, args)


def emit_lane_sums(builder, vectors):
    """One vector whose lane k is the sum of the lanes of vectors[k]."""
    vector_type, lane_count = vectors[0].type, vectors[0].type.count
    vectors = [*vectors, *[vector_type(None)] * (lane_count - len(vectors))]
    low, distance = [k + offset for k in range(0, lane_count, 2) for offset in (0, lane_count)], 1
    while len(vectors) > 1:
        high = [k + distance for k in low]
        vectors = [
            builder.fadd(emit_shuffle(builder, x, y, low), emit_shuffle(builder, x, y, high))
            for x, y in zip(vectors[::2], vectors[1::2])
        ]
        # After the first round, shuffle whole 128-bit blocks, which is cheaper.
        low, distance = [k for k in range(2 * lane_count) if k % 4 < 2], 2
    return vectors[0]


def _emit_gather(builder, address, offsets):
    vector, pointer = F64_VECTOR(None), emit_pointer(builder, address)
    for lane, offset in enumerate(offsets):
        vector = builder.insert_element(vector, emit_load(builder, pointer, offset, F64), I32(lane))
    return vector


def _emit_strided_gather(builder, address, stride):
    return _emit_gather(builder, address, [builder.mul(I64(lane), stride) for lane in range(LANES)])


def _emit_index_load(builder, address, offset=0):
    return builder.sext(builder.load(builder.gep(emit_pointer(builder, address, I32), [I64(offset)])), I64)


def _emit_indexed_gather(builder, address, table):
    return _emit_gather(builder, address, [_emit_index_load(builder, table, lane) for lane in range(LANES)])


def _emit_address_store(builder, address, x):
    emit_store(builder, emit_pointer(builder, address), I64(0), x)


def _emit_select(builder, condition, x, y):
    return builder.select(builder.fcmp_unordered("!=", condition, F64_VECTOR(None)), x, y)


def _emit_size_attributes(builder):
    builder.function.attributes.add("noinline")
    builder.function.attributes.add("optsize")


def define_intrinsic(result_type, argument_types, emit):
    """A function for compiled code, from its LLVM instructions. A float may be passed for a VECTOR."""

    def lower_call(context, builder, signature, packed_args):
        args = [
            emit_broadcast(builder, x) if argument_type is VECTOR else x
            for x, argument_type in zip(cgutils.unpack_tuple(builder, packed_args[0]), argument_types)
        ]
        return emit(builder, *args) or context.get_dummy_value()

    return intrinsic(lambda _, *args: (result_type(types.StarArgTuple.from_types(args)), lower_call))


def _define_operator(python_operator, emit):
    def lower_operator(context, builder, signature, args):
        return emit(builder, *[emit_broadcast(builder, x) for x in args])

    type_callable(python_operator)(lambda _: lambda x, y: VECTOR if VECTOR in (x, y) else None)
    for argument_types in (VECTOR, VECTOR), (VECTOR, types.Float), (types.Float, VECTOR):
        lower_builtin(python_operator, *argument_types)(lower_operator)


def _define_math_function(llvm_name, arity):
    return define_intrinsic(VECTOR, [VECTOR] * arity, lambda b, *args: emit_vector_call(b, llvm_name, *args))


def _make_comparison_emitter(symbol):
    """The result is 1.0 in the lanes where it holds, else 0.0. Only != holds for a NaN, as in Python."""
    compare = ir.IRBuilder.fcmp_unordered if symbol == "!=" else ir.IRBuilder.fcmp_ordered
    return lambda b, x, y: b.select(compare(b, symbol, x, y), F64_VECTOR([1.0] * LANES), F64_VECTOR(None))


def _make_bitwise_emitter(emit):
    return lambda b, x, y: b.bitcast(emit(b, b.bitcast(x, I64_VECTOR), b.bitcast(y, I64_VECTOR)), F64_VECTOR)


def _define_exponent_shift(emit):
    emit_bitwise, mantissa_width = _make_bitwise_emitter(emit), I64_VECTOR([52] * LANES)
    return define_intrinsic(VECTOR, [VECTOR], lambda b, x: emit_bitwise(b, x, mantissa_width))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
_define_operator(operator.or_, _make_bitwise_emitter(ir.IRBuilder.or_))
_define_operator(operator.and_, _make_bitwise_emitter(ir.IRBuilder.and_))
_define_operator(operator.lt, _make_comparison_emitter("<"))
_define_operator(operator.le, _make_comparison_emitter("<="))
_define_operator(operator.eq, _make_comparison_emitter("=="))
_define_operator(operator.ne, _make_comparison_emitter("!="))

# Keeps the calling function apart and its loops rolled, which halves the time to compile.
limit_code_size = define_intrinsic(types.none, [], _emit_size_attributes)
load_index = define_intrinsic(types.int64, [ADDRESS], _emit_index_load)
load_scalar = define_intrinsic(types.float64, [ADDRESS], lambda b, address: b.load(emit_pointer(b, address)))
load_vector = define_intrinsic(VECTOR, [ADDRESS], lambda b, at: emit_load(b, emit_pointer(b, at), I64(0)))
store_scalar = define_intrinsic(types.none, [ADDRESS, types.float64], _emit_address_store)
store_vector = define_intrinsic(types.none, [ADDRESS, VECTOR], _emit_address_store)
gather_strided = define_intrinsic(VECTOR, [ADDRESS, ADDRESS], _emit_strided_gather)
gather_indexed = define_intrinsic(VECTOR, [ADDRESS, ADDRESS], _emit_indexed_gather)
broadcast = define_intrinsic(VECTOR, [VECTOR], lambda b, x: x)
get_lane_numbers = define_intrinsic(VECTOR, [], lambda b: F64_VECTOR([float(k) for k in range(LANES)]))
get_first_lane = define_intrinsic(types.float64, [VECTOR], lambda b, x: b.extract_element(x, I32(0)))
sum_lanes = define_intrinsic(
    types.float64, [VECTOR], lambda b, x: b.extract_element(emit_lane_sums(b, [x]), I32(0))
)
where = define_intrinsic(VECTOR, [VECTOR] * 3, _emit_select)
fma, copysign = _define_math_function("fmuladd", 3), _define_math_function("copysign", 2)
fabs, sqrt = _define_math_function("fabs", 1), _define_math_function("sqrt", 1)
shift_to_exponent, shift_from_exponent = map(_define_exponent_shift, (ir.IRBuilder.shl, ir.IRBuilder.lshr))
