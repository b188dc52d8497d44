"""Neural networks on `autodiff`, with every z, a, δ, Δ and D open to inspection."""

from nn._internal.labels import one_hot
from nn._internal.parameter_layout import suggest_hidden
from nn.backpropagation import Pass, backprop
from nn.module import Module, record
from nn.network import MLP, Layer, Neuron
from nn.storage import load
lazy from nn.checking.code.backprop import check_backprop
lazy from nn.checking.code.layer import check_layer
lazy from nn.checking.code.model import check_model
lazy from nn.checking.gradient import check_gradient
lazy from nn.checking.homework.check import check_numbers
lazy from nn.checking.homework.exercise import make_exercise
lazy from nn.history import History
lazy from nn.training import objective, train
lazy from nn.views.derivation import derive_backprop
lazy from nn.views.diagram import draw
lazy from nn.views.explanation import explain
lazy from nn.views.explorer import explore
lazy from nn.views.plots import plot_boundary, plot_cost, plot_flow, plot_weights

__all__ = [
    "MLP",
    "History",
    "Layer",
    "Module",
    "Neuron",
    "Pass",
    "backprop",
    "check_backprop",
    "check_gradient",
    "check_layer",
    "check_model",
    "check_numbers",
    "derive_backprop",
    "draw",
    "explain",
    "explore",
    "load",
    "make_exercise",
    "objective",
    "one_hot",
    "plot_boundary",
    "plot_cost",
    "plot_flow",
    "plot_weights",
    "record",
    "suggest_hidden",
    "train",
]
