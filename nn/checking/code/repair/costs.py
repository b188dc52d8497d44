"""The hand-set costs that order the search. A likelier repair has a lower sum of costs."""

from typing import Final


class Cost:
    """Each cost is about the negative logarithm of how often learners need that repair."""

    # A statement costs more if it…
    LAST_STATEMENT: Final = 0.3  # runs later, in proportion; a mistake spreads to what follows it
    BOOKKEEPING: Final = 0.7  # only packs or unpacks values
    FORWARD_PASS: Final = 0.8  # sets a size, a loop or a cache of the forward pass
    CALLER: Final = 1.0  # is a lambda that only forwards the call of check_model
    ACTIVATION_FUNCTION: Final = 1.0  # is in a function such as sigmoid, which few get wrong
    REACHES_RIGHT_ARRAY: Final = 0.7
    MISSES_WRONG_ARRAY: Final = 1.5
    MISSES_ALL_WRONG_ARRAYS: Final = 2.5
    FEEDS_EXCEPTION: Final = 0.5  # is a source of the statement that raises
    UNRELATED_TO_EXCEPTION: Final = 1.5
    FORWARDED_VALUE: Final = 1.5  # caches or returns a value, so that an edit would mask a bug elsewhere
    VERIFIED_VALUE: Final = 1.5  # computes a true derivative, and the edit changes what is written
    EXTENDS_VERIFIED_VALUE: Final = 0.4  # …or adds to it, as a δ that lacks its g′(z) requires
    COMPLETE_VALUE: Final = 1.5  # reaches a right array or holds no number, and the edit adds to it
    # …and less if it…
    PLAIN_COPY: Final = -0.3  # copies a variable, which often lacks its factor
    MISNAMED_GRADIENT: Final = -1.0  # is not the derivative that it is named for

    # Edits of what is written.
    DROP_SIGN: Final = 0.8
    INVERSE_OPERATOR: Final = 1.0  # also another comparison, assignment operator or flag
    SWAP: Final = 1.0  # two operands or elements
    TRANSPOSE: Final = 1.1
    OTHER_CONSTANT: Final = 1.2
    OTHER_FUNCTION: Final = 1.2  # of the same kind; also another keyword argument
    OTHER_INDEX: Final = 1.3
    DROP_OPERAND: Final = 1.4  # also an argument, a call or an index
    OTHER_KEY: Final = 1.4
    OTHER_REFERENCE: Final = 1.5
    REGROUP: Final = 1.5
    MOVE_STATEMENT: Final = 1.5
    OTHER_OPERATOR: Final = 1.8
    DELETE_STATEMENT: Final = 2.0
    CONSTANT_FOR_VARIABLE: Final = 2.1  # or the reverse

    # Edits that add what is missing.
    REWRITE_DERIVATIVE: Final = 1.7  # the whole result of a function such as sigmoid_prime
    ADD_SLICE: Final = 1.7
    ADD_SCALAR_FACTOR: Final = 1.7
    ADD_FUNCTION: Final = 1.9
    ADD_FACTOR: Final = 2.2  # or replace one
    ADD_TERM: Final = 2.2
    ADD_REDUCTION: Final = 2.4  # or a reshape

    # Adjustments of an edit.
    SIMILAR_NAME: Final = -0.5  # in proportion to the similarity
    USES_UNREAD_NAME: Final = -0.5  # a variable that nothing reads is probably what the statement lacks
    LEAVES_NAME_UNREAD: Final = 0.7
    INNER_OPERAND: Final = 0.4  # it changes an operand, not the whole expression
    RATE_OUTSIDE_UPDATE: Final = 0.3
    DROP_SCALAR: Final = 0.2  # a rate or a count is forgotten more often than it is written twice
    UNUSUAL: Final = 0.5  # a less common variant, or a variable of another shape
    RARE: Final = 1.5  # a rare variant, or a variable of another type
    CHARACTER: Final = 0.002  # for each added character, so that ties go to the shorter fix


# (cost, template) for an operand {x}; {np} is NumPy's prefix.
WRAPPERS: Final = (
    (1.7, "-{x}"),
    (1.8, "{x}**2"),
    (2.0, "1 - {x}"),
    (2.0, "{x} > 0"),
    (2.2, "{x} - 1"),
    (2.5, "1 / {x}"),
    *((2.4, f"{{np}}{name}({{x}})") for name in ("tanh", "exp", "sqrt", "sign")),
)
# (added cost, template) for the derivative of an activation function {f}, from its input or output {x}.
DERIVATIVES: Final = (
    (0.1, "{x} * (1 - {x})"),
    (0.1, "(1 - {x}**2)"),
    (0.1, "({x} > 0)"),
    (0.1, "(1 - {x})"),
    (0.4, "(1 - {np}tanh({x})**2)"),
    (0.0, "{f}({x})"),
    (0.5, "{f}({x}) * (1 - {f}({x}))"),
    (0.6, "(1 - {f}({x}))"),
)
