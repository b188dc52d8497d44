"""Where a gradient comes from: the chain rule at one node, in symbols, then in numbers."""

from collections.abc import Callable, Iterable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import NamedTuple

from autodiff._internal import errors, recovery
from autodiff._internal.files import write_whole
from autodiff.chain_rule import ChainRule
from autodiff.formatting import format_number
from autodiff.formulas import documents, worksheets
from autodiff.formulas.blocks import Block, Title, make_glossary
from autodiff.narration import GraphNarrator
from autodiff.value import Value


class Term(NamedTuple):
    """One term of a sum: `value` is `upstream` × `local`, a gradient times a local derivative.

    `user` is the node that the gradient comes back from, where there is one.
    """

    value: float
    upstream: float
    local: float = 1.0
    user: Value | None = None


class Explanation:
    """A worked calculation of `value`, which is the sum of its `terms`.

    It prints as text and is typeset in a notebook. With `answers=False` it is a homework sheet.
    """

    def __init__(
        self,
        value: float,
        terms: Iterable[Term],
        blocks: Iterable[Block],
        digits: int = 4,
        answers: bool = True,
        formulas: bool = True,
        title: str | None = None,
    ) -> None:
        format_number(0.0, digits)  # refuse bad digits now, not when printing
        if not isinstance(title, str | None):
            raise TypeError(f"title must be a string, but got {errors.describe_type(title)}")
        self.value, self.terms, self.digits = value, list(terms), digits
        blocks = list(blocks) if answers else worksheets.make_worksheet(list(blocks), digits)
        blocks = blocks if formulas else worksheets.remove_formulas(blocks)
        heading = [Title(" ".join(title.split()))] if title and title.strip() else []
        self.blocks = [*heading, *blocks, *make_glossary(blocks)]

    def __repr__(self) -> str:
        return documents.write_text(self.blocks, self.digits)

    def markdown(self) -> str:
        """Markdown, with the mathematics as LaTeX between dollar signs."""
        return documents.write_markdown(self.blocks, self.digits)

    def latex(self, document: bool = True) -> str:
        """A LaTeX document, or with `document=False` only its body, which needs amsmath."""
        write = documents.write_latex_document if document else documents.write_latex
        return write(self.blocks, self.digits)

    def html(self) -> str:
        """A <div> with the mathematics as MathML, which browsers typeset without any script."""
        return documents.write_html(self.blocks, self.digits)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the format that the suffix names: .txt, .md, .tex, .html, or for a derivation .py."""
        writers = self._get_writers()
        if (write := writers.get(Path(path).suffix.lower())) is None:
            raise ValueError(f"cannot save this as {str(path)!r}: use one of {', '.join(writers)}")
        write_whole(path, write().rstrip("\n").encode() + b"\n")

    def _get_writers(self) -> dict[str, Callable[[], str]]:
        write_page = partial(documents.write_html_document, self.blocks, self.digits)
        return {".txt": self.__repr__, ".md": self.markdown, ".tex": self.latex, ".html": write_page}

    def _repr_markdown_(self) -> str:
        return self.markdown()


def explain(
    root: Value,
    node: Value,
    *,
    digits: int = 4,
    answers: bool = True,
    formulas: bool = True,
    title: str | None = None,
) -> Explanation:
    """∂root/∂node by the chain rule, with a term for each use of the node. No `.grad` is read or changed.

    >>> x = Value(3.0, "x")
    >>> y = x**2
    >>> y.label = "y"
    >>> print(explain(y, x))
    x is used once:
    y = x² = 3² = 9
    ∂y/∂x = 2 · x = 2 × 3 = 6
    """
    for name, argument in ("root", root), ("node", node):
        if not isinstance(argument, Value):
            hint = "; to explain a network's pass use nn.explain(p)" if hasattr(argument, "Delta") else ""
            given = errors.describe_type(argument)
            raise TypeError(f"explain(root, node) takes two Values, but {name} is a {given}{hint}")
    narrator = GraphNarrator(root)
    recovery.compute_finite_adjoints(narrator.chain.nodes, [node])  # raises what backward() would
    terms, blocks = list_terms(narrator.chain, node), narrator.derive_gradient(node)
    return Explanation(narrator.chain.get_grad(node), terms, blocks, digits, answers, formulas, title)


def list_terms(chain: ChainRule, node: Value) -> list[Term]:
    """The terms of ∂root/∂node: one for each use of the node."""
    if node is chain.root:
        return [Term(1.0, 1.0)]
    return [
        Term(chain.compute_contribution(use), chain.get_grad(use.node), use.local_grad, use.node)
        for use in chain.get_uses(node)
    ]
