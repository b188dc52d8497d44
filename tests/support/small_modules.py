"""Modules whose values and gradients can be written down, for the tests of pictures and plots."""

import nn
from autodiff import Value


class Line(nn.Module):
    def __init__(self):
        self.slope, self.intercept = Value(2.0), Value(1.0)

    def __call__(self, x):
        return self.slope * x[0] + self.intercept


class Recurrence(nn.Module):
    """h ← w·h + x, so δ is multiplied by w = ½ at each step back."""

    def __init__(self):
        self.w = Value(0.5)

    def __call__(self, xs):
        h = 0.0
        for x in xs:
            h = nn.record("h", self.w * h + x)
        return h


class Residual(nn.Module):
    """h = a·x, f = b·h, and the output is h + f."""

    def __init__(self):
        self.a, self.b = Value(2.0), Value(3.0)

    def __call__(self, x):
        h = nn.record("h", self.a * x[0])
        return nn.record("sum", h + nn.record("f", self.b * h))
