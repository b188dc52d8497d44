"""One formula as the contents of a <math> element, in the MathML Core that browsers typeset natively."""

import re
from collections.abc import Sequence
from html import escape

from autodiff.formulas.expressions import Formula
from autodiff.formulas.writers import BREAK, TypesetWriter

# Borders stand in for brackets, which stretch only where a mathematical font is installed.
_MATRIX_STYLE = "border:solid;border-width:0 1px;border-radius:.4em;margin:0 .15em"
_CASES_STYLE = "border-left:1px solid;border-radius:.4em;margin:0 .15em"
_CELL_PADDING = "padding:.15em .45em"


class MathMLWriter(TypesetWriter):
    """Writes formulas as MathML."""

    minus, comma, slice_colon = '<mo lspace="0" rspace="0">−</mo>', '<mo form="infix">,</mo>', ":"
    gap = wide_gap = '<mspace width=".17em"></mspace>'
    blank = '<mspace width="7em" height="1em" style="border-bottom:1px solid;margin-bottom:2em"></mspace>'
    remark_gap = '<mspace width="2em"></mspace>'
    root_template, prime_template = "<msqrt>%s</msqrt>", "%s<mtext>′</mtext>"
    summation_template = "<munder><mo>∑</mo><mrow>%s</mrow></munder>"
    fraction_template = "<mfrac><mrow>%s</mrow><mrow>%s</mrow></mfrac>"
    partial_template = fraction_template % ("<mi>∂</mi>%s", "<mi>∂</mi>%s")

    def write_number(self, text: str) -> str:
        if text.startswith("−"):
            return self.minus + self.write_number(text[1:])
        mantissa, _, exponent = text.partition("e")
        power = f"<mo>×</mo><msup><mn>10</mn><mn>{exponent}</mn></msup>" if exponent else ""
        return f"<mn>{mantissa}</mn>{power}"

    def write_name(self, text: str) -> str:
        if re.fullmatch(r"[δΔd∇](net|[WVUZwb]|B\d*)", text):
            return self.write_name(text[0]) + self.write_name(text[1:])
        variant = ' mathvariant="normal"' if text in ("Θ", "Δ", "∇") else ""
        return f"<mi{variant}>{escape(text)}</mi>"

    def write_words(self, text: str) -> str:
        return f"<mtext>{escape(text)}</mtext>"

    def write_scripts(self, base: str, sup: str, sub: str) -> str:
        if not (sup or sub):
            return base
        tag = "msubsup" if sub and sup else "msub" if sub else "msup"
        return f"<{tag}><mrow>{base}</mrow>{''.join(map(_write_script, filter(None, (sub, sup))))}</{tag}>"

    def write_infix(self, sign: str) -> str:
        return f'<mo form="infix">{escape(sign)}</mo>'  # it may come first in its segment

    def write_brackets(self, content: str, pair: str = "()") -> str:
        if re.search("<mfrac|<munder|<mtable", content) and BREAK not in content:
            return f"<mrow><mo>{pair[0]}</mo>{content}<mo>{pair[1]}</mo></mrow>"  # these stretch
        return f"<mtext>{pair[0]}</mtext>{content}<mtext>{pair[1]}</mtext>"

    def write_power(self, base: str, exponent: Formula) -> str:
        return self._write_superscript(base, self.write(exponent))

    def write_transpose(self, base: str) -> str:
        return self._write_superscript(base, self.write_words("T"))

    def _write_superscript(self, base: str, script: str) -> str:
        base = self.write_brackets(base) if base.endswith("sup>") else base
        return f"<msup><mrow>{base}</mrow><mrow>{script}</mrow></msup>"

    def write_cases(self, cases: Sequence[tuple[str, str]]) -> str:
        return _write_table(cases, _CASES_STYLE, "left")

    def write_matrix(self, rows: Sequence[Sequence[str]]) -> str:
        return _write_table(rows, _MATRIX_STYLE, "right" if rows[0][1:] else "center")


def _write_script(text: str) -> str:
    tokens = re.findall("[a-z]{3,}|[A-Za-z]|[^A-Za-z]+", text)
    elements = [f"<mi>{token}</mi>" if token.isalpha() else f"<mn>{escape(token)}</mn>" for token in tokens]
    return elements[0] if len(elements) == 1 else f"<mrow>{''.join(elements)}</mrow>"


def _write_table(rows: Sequence[Sequence[str]], style: str, alignment: str) -> str:
    # Chromium lays a cell's content out as a block, which justify-items moves and text-align does not.
    start = f'<mtd style="text-align:{alignment};justify-items:{alignment};{_CELL_PADDING}">'
    body = "".join(f"<mtr>{''.join(f'{start}{cell}</mtd>' for cell in row)}</mtr>" for row in rows)
    return f'<mtable style="{style}">{body}</mtable>'
