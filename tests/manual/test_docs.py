"""The manual is held to the product: its examples run, its links lead somewhere, and it misses no name."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path

import pytest

import autodiff
import nn

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCES = sorted([*ROOT.glob("autodiff/**/*.py"), *ROOT.glob("nn/**/*.py")])
PUBLIC = [(package, name) for package in (autodiff, nn) for name in package.__all__]


def list_examples(page):
    """Each Python block, with the text block that directly follows it, or ""."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.M | re.S)


def is_excerpt(expected, actual):
    """Whether the page shows this output. A line that is only "…" stands for any lines."""
    lines = [
        r"(?:.*\n)*?" if line.strip() == "…" else re.escape(line.rstrip()) + r" *\n"
        for line in expected.splitlines()
    ]
    return bool(re.fullmatch(rf"\n*{''.join(lines)}\n*", actual))


def test_excerpt_must_match_every_line_that_it_shows():
    assert is_excerpt("a\n…\nd\n", "a\nb\nc\nd\n")
    assert not is_excerpt("a\n…\nd\n", "a\nb\ne\n") and not is_excerpt("a\n", "a\nb\n")


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)], ids=lambda page: page.name)
def test_examples_run_in_order_and_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for number, (code, expected) in enumerate(list_examples(page), 1):
        path = tmp_path / "example.py" if number == 1 else tmp_path / f"example{number}.py"
        path.write_text(code, encoding="utf-8")  # the checkers read the source of the code that they check
        exec(compile(code, path, "exec"), namespace)
        actual = capsys.readouterr().out
        assert not expected or is_excerpt(expected, actual), f"example {number} prints:\n{actual}"


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in list_anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize(
    "path", [path for path in SOURCES if b">>>" in path.read_bytes()], ids=lambda path: path.name
)
def test_examples_in_docstrings_hold(path):
    results = doctest.testmod(
        import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
    )
    assert results.attempted and not results.failed


def test_every_public_name_has_a_docstring():
    undocumented = []
    for package, name in PUBLIC:
        member = getattr(package, name)
        members = vars(member).items() if inspect.isclass(member) else ()
        parts = {f"{name}.{k}": v for k, v in members if k[0] != "_" and not inspect.ismemberdescriptor(v)}
        undocumented += [k for k, v in {name: member, **parts}.items() if not v.__doc__]
    assert undocumented == []


def test_every_public_name_is_in_the_api_page():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for _, name in PUBLIC if not re.search(rf"`{name}\b", page)] == []
