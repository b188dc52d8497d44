"""One formula as LaTeX, for pdflatex or for the mathematics in a Markdown file."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import groupby

from autodiff.formulas.expressions import Formula
from autodiff.formulas.writers import TypesetWriter

# Characters that TeX or Markdown would interpret, as mathematics that LaTeX, MathJax and KaTeX all know.
# fmt: off
_COMMANDS = {
    "\\": r"\backslash ", "^": r"\hat{\ }", "~": r"{\sim}", "`": r"\grave{\ }", "*": r"{\ast}",
    "|": r"\vert ", "<": "{<}", ">": "{>}", "[": r"\lbrack ", "]": r"\rbrack ",
    "{": r"\lbrace ", "}": r"\rbrace ", "#": r"\#", "$": r"\$", "%": r"\%", "&": r"\&", "_": r"\_",
    "−": "-", "×": r"\times ", "·": r"\cdot ", "≤": r"\le ", "≥": r"\ge ", "≠": r"\ne ", "∞": r"\infty ",
    "∂": r"\partial ", "′": "{}'", "…": r"\dots ", "⋮": r"\vdots ", "ŷ": r"\hat{y}", "ς": r"\varsigma ",
    "⊙": r"\odot ", "∇": r"\nabla ", "ℒ": r"\mathcal{L}", "Ē": r"\bar{E}", "→": r"\to ",
    "≈": r"\approx ", "√": r"\surd ", "∑": r"\Sigma ", "∆": r"\Delta ", "∼": r"{\sim}", "⋅": r"\cdot ",
} | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo"))  # these Greek letters have no commands
_GREEK_NAMES = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
# fmt: on
for _name in _GREEK_NAMES.split():
    _case = "SMALL" if _name.islower() else "CAPITAL"
    _letter = unicodedata.lookup(f"GREEK {_case} LETTER {_name.upper().replace('MBD', 'MD')}")
    _COMMANDS[_letter] = f"\\{_name} "

# pdflatex typesets these with no package: Latin letters, and the symbols of its TS1 encoding.
_TEXT_CHARACTERS = "\0-\x7f\xa0-±´-¸º-ĥĨ-ķĹ-ľŁ-ňŊ-ťŨ-žȘ-ț‐-‖‘-‚“-„†-•‰‱‹›※⁄₡₤₦₩₫€₱№™←↑↓⟨⟩"
_T1_CHARACTERS = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų‚„‹›"  # those of them that need the T1 encoding
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0323", "`'^~=u.\"rvd"))
_SCRIPT_COMMANDS = {"<super>": "textsuperscript", "<sub>": "textsubscript"}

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


def convert_words(text: str) -> str:
    """`text` for LaTeX's text mode."""
    return "".join(rf"\({run}\)" if is_math else run for is_math, run in split_runs(text))


def convert_for_pdflatex(source: str) -> str:
    """`source` without the characters that pdflatex would stop at or misread."""
    source = unicodedata.normalize("NFC", source).replace('"', r"\texttt{\char34}")
    return re.sub(f"[^{_TEXT_CHARACTERS}]|[{_T1_CHARACTERS}]", lambda c: _compose_character(c[0]), source)


def _compose_character(c: str) -> str:
    """A character from the parts that Unicode decomposes it into, or else its code point."""
    if c in _T1_CHARACTERS:
        return rf"{{\fontencoding{{T1}}\selectfont {c}}}"
    if c in _COMMANDS:
        return convert_words(c)
    parts = unicodedata.normalize("NFKD", c)
    base = [part for part in parts if part not in _ACCENTS]
    if parts == c or not base:
        return f"(U+{ord(c):04X})"
    source = "".join(convert_for_pdflatex(convert_words(part)) for part in base)
    commands = [*map(_ACCENTS.get, parts), _SCRIPT_COMMANDS.get(unicodedata.decomposition(c).split(" ")[0])]
    for command in filter(None, commands):
        source = rf"\{command}{{{source}}}"
    return f"(U+{ord(c):04X})" if "(U+" in source else source


def _convert_characters(text: str) -> str:
    return "".join(_COMMANDS.get(c, c) for c in text)


class LatexWriter(TypesetWriter):
    """Writes formulas for LaTeX's mathematics mode."""

    minus, slice_colon, remark_gap = "-", "{:}", r"\qquad "
    gap = wide_gap = r"\thinspace "
    blank = r"\underline{\hspace{7em}\mathstrut}\rule[-1.8em]{0pt}{3em}"  # with room to work below it
    function_template = r"\mathop{{}%s}\nolimits "
    root_template, summation_template, prime_template = r"\sqrt{%s}", r"\sum_{%s} ", "{%s}'"
    fraction_template, partial_template = r"\frac{%s}{%s}", r"\frac{\partial %s}{\partial %s}"

    def write_number(self, text: str) -> str:
        mantissa, _, exponent = _convert_characters(text).partition("e")
        return rf"{mantissa} \times 10^{{{exponent}}}" if exponent else mantissa

    def write_name(self, text: str) -> str:
        is_italic = re.fullmatch(r"[δΔd∇]?[A-Za-z]|[Δd]?B\d+", text)
        return _convert_characters(text) if is_italic else self.write_words(text)

    def write_words(self, text: str) -> str:
        source = "".join(run if is_math else rf"\text{{{run}}}" for is_math, run in split_runs(text))
        source = re.sub("-(?=-)", r"-}\\text{", source)  # or TeX would join two hyphens into a dash
        return source.replace("\u00a0", " ")

    def write_scripts(self, base: str, sup: str, sub: str) -> str:
        scripts = "".join(
            mark + "{" + re.sub("[a-z]{3,}", r"\\text{\g<0>}", script.replace("−", "-")) + "}"
            for mark, script in (("^", sup), ("_", sub))
            if script
        )
        return f"{{{base}}}{scripts}" if scripts else base

    def write_infix(self, sign: str) -> str:
        return f" {sign if sign.isascii() else _COMMANDS[sign].strip()} "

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

    def write_power(self, base: str, exponent: Formula) -> str:
        return self._write_superscript(base, self.write(exponent), needs_brackets="^{" in base)

    def write_transpose(self, base: str) -> str:
        return self._write_superscript(base, r"\top", needs_brackets="^{" in base or "_{" in base)

    def _write_superscript(self, base: str, script: str, needs_brackets: bool) -> str:
        if not base.endswith((")", "]", "Vert", "matrix}")):
            base = self.write_brackets(base) if needs_brackets else f"{{{base}}}"
        return f"{base}^{{{script}}}"

    def write_cases(self, cases: Sequence[tuple[str, str]]) -> str:
        return r"\begin{cases} " + r" \\ ".join(map(" & ".join, cases)) + r" \end{cases}"

    def write_matrix(self, rows: Sequence[Sequence[str]]) -> str:
        body, columns = r" \\ ".join(map(" & ".join, rows)), "r" * len(rows[0]) if rows[0][1:] else "c"
        return rf"\left[\begin{{array}}{{{columns}}} {body} \end{{array}}\right]"
