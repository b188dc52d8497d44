"""One formula as LaTeX, for pdflatex or for the mathematics in a Markdown file."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from autodiff.formulas.expressions import Formula, Symbol
from autodiff.formulas.writers import ATOM, POWER, Writer

# Characters that TeX or Markdown would interpret, as mathematics that LaTeX, MathJax and KaTeX all know.
# fmt: off
_COMMANDS = {
    "\\": r"\backslash ", "^": r"\hat{\ }", "~": r"{\sim}", "`": r"\grave{\ }", "*": r"{\ast}",
    "|": r"\vert ", "<": "{<}", ">": "{>}", "[": r"\lbrack ", "]": r"\rbrack ",
    "{": r"\lbrace ", "}": r"\rbrace ", "#": r"\#", "$": r"\$", "%": r"\%", "&": r"\&", "_": r"\_",
    "−": "-", "×": r"\times ", "·": r"\cdot ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∞": r"\infty ",
    "∂": r"\partial ", "′": "{}'", "…": r"\dots ", "⋮": r"\vdots ", "ŷ": r"\hat{y}", "ς": r"\varsigma ",
    "⊙": r"\odot ", "∇": r"\nabla ", "ℒ": r"\mathcal{L}", "Ē": r"\bar{E}", "→": r"\to ",
}
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
# fmt: on
for _name in _GREEK_NAMES.split():
    _case = "SMALL" if _name.islower() else "CAPITAL"
    _letter = unicodedata.lookup(f"GREEK {_case} LETTER {_name.upper().replace('MBD', 'MD')}")
    _COMMANDS[_letter] = f"\\{_name} "

# Markdown drops a backslash before punctuation, and reads < as a tag and a tight _ as emphasis.
_MARKDOWN_REPLACEMENTS = {
    r"\\": r"\cr", r"\_": r"\underline{\enspace}", r"\#": r"\text{＃}", r"\$": r"\text{＄}",
    r"\%": r"\text{％}", r"\&": r"\text{＆}", "<": r"\lt ", ">": r"\gt ", "_": " _ ", "](": "]{}(",
}  # fmt: skip
_MARKDOWN_SYNTAX = re.compile("|".join(map(re.escape, _MARKDOWN_REPLACEMENTS)))


def protect_from_markdown(source: str) -> str:
    """Equivalent LaTeX that a Markdown parser leaves unchanged. GitHub parses Markdown before mathematics."""
    return _MARKDOWN_SYNTAX.sub(lambda match: _MARKDOWN_REPLACEMENTS[match[0]], source)


def split_runs(text: str) -> Iterator[tuple[bool, str]]:
    """The text in runs: (True, LaTeX) for characters that need mathematics mode, or (False, plain text)."""
    for is_math, run in groupby(text, _COMMANDS.__contains__):
        yield is_math, _convert_characters("".join(run))


def replace_unsupported_characters(source: str) -> str:
    """pdflatex stops at a character that its fonts lack, so that is written as its code point."""
    source = source.replace('"', r"\texttt{\char34}")
    return re.sub(r"[^\0-\x7fÀ-ÏÑ-Ýß-ïñ-ýĆ-ďĞğİıŁ-ňŐ-šŹ-ž–—‘’“”]", lambda c: f"(U+{ord(c[0]):04X})", source)


def _convert_characters(text: str) -> str:
    return "".join(_COMMANDS.get(c, c) for c in text)


class LatexWriter(Writer):
    """Writes formulas for LaTeX's mathematics mode."""

    fraction_precedence = POWER

    def write_number(self, text: str) -> str:
        if text == "undefined":
            return self.write_words(text)
        mantissa, _, exponent = _convert_characters(text).partition("e")
        return rf"{mantissa} \times 10^{{{exponent}}}" if exponent else mantissa

    def write_name(self, text: str) -> str:
        is_italic = re.fullmatch(r"[δΔd∇]?[A-Za-z]|[Δd]?B\d+", text)
        return _convert_characters(text) if is_italic else self.write_words(text)

    def write_words(self, text: str) -> str:
        source = "".join(run if is_math else rf"\text{{{run}}}" for is_math, run in split_runs(text))
        source = re.sub("-(?=-)", r"-}\\text{", source)  # or TeX would join two hyphens into a dash
        return source.replace("\u00a0", " ")

    def write_function(self, name: str) -> str:
        return rf"\mathop{{{{}}{self.write_name(name)}}}\nolimits "

    def write_logarithm(self, base: str) -> str:
        return rf"\log_{{{base}}}"

    def write_scripts(self, base: str, sup: str, sub: str) -> str:
        scripts = "".join(
            mark + "{" + re.sub("[a-z]{3,}", r"\\text{\g<0>}", script.replace("−", "-")) + "}"
            for mark, script in (("^", sup), ("_", sub))
            if script
        )
        return f"{{{base}}}{scripts}" if scripts else base

    def write_minus(self) -> str:
        return "-"

    def write_prime(self) -> str:
        return "'"

    def write_infix(self, sign: str) -> str:
        return f" {sign if sign.isascii() else _COMMANDS[sign].strip()} "

    def write_gap(self, is_wide: bool) -> str:
        return r"\thinspace "

    def write_brackets(self, content: str, pair: str = "()") -> str:
        if pair == "‖‖":
            return rf"\bigl\lVert {content}\bigr\rVert"
        # \left and \right could not span a line break.
        if re.search(r"\\frac|\\sum|\\begin", content):
            return rf"\biggl{pair[0]}{content}\biggr{pair[1]}"
        if pair == "||":
            return rf"\lvert {content}\rvert "
        size = "Big" if r"\bigl" in content else "big" if "^{" in content else ""
        return rf"\{size}l{pair[0]}{content}\{size}r{pair[1]}" if size else pair[0] + content + pair[1]

    def write_fraction(self, numerator: Formula, denominator: Formula) -> str:
        return rf"\frac{{{self.write(numerator)}}}{{{self.write(denominator)}}}"

    def write_partial(self, numerator: str, denominator: str) -> str:
        return rf"\frac{{\partial {numerator}}}{{\partial {denominator}}}"

    def write_power(self, base: str, exponent: Formula) -> str:
        return self._write_superscript(base, self.write(exponent), needs_brackets="^{" in base)

    def write_transpose(self, base: str) -> str:
        return self._write_superscript(base, r"\top", needs_brackets="^{" in base or "_{" in base)

    def _write_superscript(self, base: str, script: str, needs_brackets: bool) -> str:
        if not base.endswith((")", "]", "Vert", "matrix}")):
            base = self.write_brackets(base) if needs_brackets else f"{{{base}}}"
        return f"{base}^{{{script}}}"

    def write_root(self, content: str) -> str:
        return rf"\sqrt{{{content}}}"

    def write_summation(self, index: Formula) -> str:
        return rf"\sum_{{{self.write(index)}}} "

    def write_slice(self, operand: Formula, index: str) -> str:
        script = "{" + index.replace(" ", "").replace(":", "{:}") + "}"
        if isinstance(operand, Symbol) and not operand.sub:
            return self.write_scripts(self.write_name(operand.base), operand.sup, script)
        return self.write_scripts(self._write_operand(operand, ATOM), "", script)

    def write_cases(self, cases: Sequence[tuple[str, str]]) -> str:
        return r"\begin{cases} " + r" \\ ".join(map(" & ".join, cases)) + r" \end{cases}"

    def write_column(self, cells: Sequence[str]) -> str:
        return r"\begin{bmatrix} " + r" \\ ".join(cells) + r" \end{bmatrix}"

    def write_matrix(self, rows: Sequence[Sequence[str]]) -> str:
        body = r" \\ ".join(map(" & ".join, rows))
        return rf"\left[\begin{{array}}{{{'r' * len(rows[0])}}} {body} \end{{array}}\right]"

    def write_blank(self) -> str:
        return r"\underline{\hspace{7em}\mathstrut}\rule[-1.8em]{0pt}{3em}"  # with room to work below it
