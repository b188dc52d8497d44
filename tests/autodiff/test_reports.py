import subprocess
import sys

from autodiff.reports import Report, format_table


def test_a_report_is_true_only_if_ok():
    assert Report(True, "Right.")
    assert not Report(False, "Wrong.")


def test_a_report_prints_its_verdict_first_and_skips_empty_details():
    report = Report(False, "Wrong.", ["why", "", "how"])
    assert str(report) == repr(report) == "Wrong.\n\nwhy\n\nhow"


def test_text_stays_text_in_a_notebook():
    page = Report(False, "<b>", ["</pre><script>"])._repr_html_()
    assert "<b>" not in page and "<script>" not in page
    assert "&lt;b&gt;" in page and "&lt;script&gt;" in page


def test_table_columns_line_up():
    assert format_table(["name", "x"], [["a", "−1.5"], ["longer", "2"]]).splitlines() == [
        "name       x",
        "------  ----",
        "a       −1.5",
        "longer     2",
    ]


def test_the_verdict_survives_pytests_shortening(tmp_path):
    (tmp_path / "test_mine.py").write_text(
        "from autodiff.reports import Report\n"
        "def test_mine():\n"
        "    assert Report(False, 'The gradient is ' + 'wrong.', ['row\\n' * 500])\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "test_mine.py"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "assert The gradient is wrong." in run.stdout
