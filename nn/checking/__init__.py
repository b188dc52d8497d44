"""Checkers: of the gradient, of hand-worked numbers, and of someone's own backprop code."""
