"""The page of a History: one step for each epoch that has a snapshot."""

from collections.abc import Sequence
from html import escape

import numpy as np

import autodiff
from autodiff.compiler.verification import find_nondeterminism
from autodiff.drawing.style import Scale, estimate_text_width
from autodiff.explorer.markup import format_element, format_legend_entry
from autodiff.explorer.model import PageModel, Panel, StepSequence, compute_style
from autodiff.explorer.typesetting import Typesetter
from autodiff.formatting import format_count
from nn.backpropagation import generate_passes
from nn.equations.symbols import make_symbol
from nn.history import History
from nn.views.diagram.description import format_unit_id, format_weight_id
from nn.views.diagram.layout import UnitIndex, WeightIndex
from nn.views.explorer import network_svg
from nn.views.explorer.boundary import MAX_DOTS, format_boundary
from nn.views.explorer.charts import COMPACT_HEIGHT, FULL_HEIGHT, FULL_WIDTH, HALF_WIDTH, format_chart
from nn.views.explorer.network_svg import BoxRow, format_number_id
from nn.views.explorer.placeholders import PlaceholderNotation
from nn.views.series import compute_mean_magnitude, get_cost_series

_COST_TOLERANCE = 1e-9  # relative

# For each sequence of steps: the quantity that the edges show, and what the legend calls it.
_SEQUENCES = {"weights": ("theta", "weight"), "gradients": ("D", "gradient")}


class HistoryPageBuilder:
    """`edge_series` and `delta_series` hold each visible number at each of `epochs`."""

    def __init__(self, history: History, digits: int) -> None:
        self.history, self.problem, self.typesetter = history, history.problem, Typesetter(digits)
        self.epochs = list(history.snapshots)
        final_net = history.snapshots[self.epochs[-1]]
        self.notation = PlaceholderNotation(final_net)
        self.diagram = network_svg.make_diagram(final_net, self.notation)
        self.has_boundary = final_net.sizes[0] == 2 and self.problem.Y.shape[1] == final_net.sizes[-1]
        self.chart_height = COMPACT_HEIGHT if self.has_boundary else FULL_HEIGHT
        self.delta_label = f"mean |{self.notation.get_symbol('delta')}|"

        self.delta_series: dict[UnitIndex, list[float]] = {
            unit: [] for unit in self.diagram.units if unit[0] > 1
        }
        self.edge_series: dict[str, dict[WeightIndex, list[float]]] = {
            quantity: {weight: [] for weight in self.diagram.weights} for quantity in ("theta", "D")
        }
        self._is_random = False
        self._collect_series()

    def _collect_series(self) -> None:
        thetas = map(self.history.snapshots.get_theta, self.epochs)
        with autodiff.Progress(len(self.epochs), "epoch") as progress:
            # One pass at a time, since each can be large.
            for epoch, p in zip(self.epochs, generate_passes(self.problem, thetas)):
                self._validate_cost(epoch, p.J)
                magnitudes = {l: compute_mean_magnitude(delta) for l, delta in p.delta.items()}
                for (l, j), series in self.delta_series.items():
                    series.append(float(magnitudes[l][j - 1]))
                for quantity, series_by_weight in self.edge_series.items():
                    for weight, x in self.diagram.get_entries(getattr(p, quantity)).items():
                        series_by_weight[weight].append(x)
                progress.advance()

    def _validate_cost(self, epoch: int, J: float) -> None:
        """Raise if a recomputed cost shows that the user's loss or activation has changed since training."""
        expected = self.history.J[epoch]
        tolerance = _COST_TOLERANCE * max(abs(expected), abs(self.history.J[0]))
        if not self.problem.user_code or self._is_random or abs(J - expected) <= tolerance:
            return
        problem, thetas = self.problem.select_row(0), [self.history.snapshots.get_theta(epoch)]
        cause = find_nondeterminism(lambda: next(generate_passes(problem, thetas)).J, problem.user_code)
        self._is_random = cause is not None
        if not self._is_random:
            raise ValueError(
                f"the cost of epoch {epoch} was {expected:.6g} in training but is {J:.6g} now, so the loss "
                "or an activation reads a value that has changed since: restore it, or train again"
            )

    def build_model(self, initial_notation: str) -> PageModel:
        figures, details = self._format_figures(), self._build_details()
        sequences = [
            StepSequence(label, self._build_steps(quantity, noun, figures), details)
            for label, (quantity, noun) in _SEQUENCES.items()
        ]
        epoch_count, example_count = len(self.history.J), len(self.problem.X)
        notes = ["Click any unit or line to plot it over the epochs.", self.typesetter.describe_rounding()]
        if len(self.epochs) < epoch_count:
            notes.append(f"{len(self.epochs)} of the epochs from 0 to {epoch_count - 1:,} are shown.")
        notes += self.diagram.describe_omissions()
        if self._is_random:
            notes.append("The model is random, so its errors and gradients come from a new random draw.")
        if self.has_boundary and example_count > MAX_DOTS:
            notes.append(f"{MAX_DOTS} of the {example_count:,} examples are drawn as dots.")
        network, _, _ = self.diagram.format_title().partition(", ")
        title = f"Training a {network} on {format_count(example_count, 'example')}"
        model = PageModel(title, self._format_svg(), sequences, notes, "Lines show", is_timeline=True)
        return self.notation.attach_to(model, initial_notation)

    def _format_svg(self) -> str:
        rows, targets = {}, {}
        for l, j in self.diagram.units:
            if l == 1:
                rows[l, j] = [network_svg.make_box_row(self.notation, "x", l, j)]
                continue
            numbers = list(map(self.typesetter.format_number, self.delta_series[l, j]))
            row = network_svg.make_box_row(self.notation, "delta", l, j, numbers)
            rows[l, j] = [row._replace(label=f"⟨|{row.label}|⟩", width=row.width + 20)]
            if l == len(self.diagram.sizes) and (name := self.diagram.get_unit_name(l, j)):
                targets[j] = BoxRow(escape(name), estimate_text_width(name, 13), None)
        return network_svg.format_network_svg(self.diagram, rows, targets)

    def _format_figures(self) -> str:
        history, problem = self.history, self.problem
        cost_series = get_cost_series(history, self.notation.get_symbol("J"))
        figures = format_chart(
            cost_series,
            range(len(history.J)),
            self.epochs,
            self.typesetter.digits,
            FULL_WIDTH,
            self.chart_height,
        )
        if self.has_boundary:
            X, Y = np.asarray(problem.X, float), np.asarray(problem.Y, float)
            figures = format_boundary(history.snapshots.values(), X, Y, self.notation) + figures
        return format_element("div", figures, class_="figures")

    def _build_steps(self, quantity: str, noun: str, figures: str) -> list[Panel]:
        typesetter, series_by_weight = self.typesetter, self.edge_series[quantity]
        delta = self.notation.get_symbol("delta")
        # One scale for all epochs, so that growth and decay are visible.
        edge_scale = Scale(x for series in series_by_weight.values() for x in series)
        unit_scale = Scale(x for series in self.delta_series.values() for x in series)
        explanation = typesetter.format_aside(
            f"A unit's box shows the mean size of its error {delta} over the examples: how strongly they "
            "still pull on the weights into it."
        )
        steps = []
        for k, epoch in enumerate(self.epochs):
            step = Panel(f"Epoch {epoch:,}" if epoch else "Epoch 0, before training", [figures, explanation])
            entries = {weight: series[k] for weight, series in series_by_weight.items()}
            step.styles = network_svg.compute_edge_styles(entries, edge_scale)
            for unit, series in self.delta_series.items():
                step.texts[format_number_id("delta", *unit)] = typesetter.format_number(series[k])
                step.styles[format_unit_id(*unit)] = compute_style(series[k], unit_scale)
            steps.append(step)
        steps[0].texts["legend"] = format_legend_entry(
            f"Lines show the {noun} {self.notation.get_symbol(quantity)}", edge_scale
        ) + format_legend_entry(
            f"Boxes show the {self.delta_label}", unit_scale, is_fill=True, is_signed=False
        )
        steps[-1].blocks.append(typesetter.format_aside(f"Training stopped here: {self.history.stopped}."))
        return steps

    def _format_chart(self, label: str, series: Sequence[float], width: float) -> str:
        return format_chart(
            {label: series}, self.epochs, range(len(series)), self.typesetter.digits, width, self.chart_height
        )

    def _build_details(self) -> list[Panel]:
        panels = [self._build_unit_panel(*unit) for unit in network_svg.list_units(self.diagram)]
        return [*panels, *map(self._build_weight_panel, self.diagram.weights)]

    def _build_weight_panel(self, weight: WeightIndex) -> Panel:
        typesetter = self.typesetter
        theta, D = (
            typesetter.format_inline(make_symbol(self.notation.get_name(q, *weight))) for q in ("theta", "D")
        )
        charts = self._format_chart(theta, self.edge_series["theta"][weight], HALF_WIDTH)
        charts += self._format_chart(f"gradient {D}", self.edge_series["D"][weight], HALF_WIDTH)
        return Panel(
            f"Weight {theta}",
            [format_element("div", charts, class_="figures compact")],
            focused_ids=[format_weight_id(*weight)],
            highlighted_ids=network_svg.get_element_ids([weight]),
        )

    def _build_unit_panel(self, l: int, j: int) -> Panel:
        if (l, j) in self.delta_series:
            chart = self._format_chart(self.delta_label, self.delta_series[l, j], FULL_WIDTH)
            block = format_element("div", chart, class_="figures")
        else:
            block = self.typesetter.format_paragraph("No weight feeds this unit, so it has no error to plot.")
        weights = self.diagram.get_weights_into(l, j) + self.diagram.get_weights_out_of(l, j)
        return Panel(
            f"{f'Unit {j}' if j else 'The bias unit'} of {self.notation.get_layer_title(l)}",
            [block],
            focused_ids=[format_unit_id(l, j)],
            highlighted_ids=[format_weight_id(*weight) for weight in weights],
        )
