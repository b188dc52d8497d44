"""The checks that keep compilation invisible in the result of a function that a user wrote.

monitoring.py observes one run, state.py finds what that run could read, guard.py watches it, and
comparison.py accepts a trace only if it does what the eager engine does.
"""

from autodiff.compiler.verification.comparison import Trial, find_nondeterminism
from autodiff.compiler.verification.monitoring import Execution

__all__ = ["Execution", "Trial", "find_nondeterminism"]
