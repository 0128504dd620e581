import csv
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

import stalwart
from tests.support.browser import MARKUP, Page, needs_chromium
from tests.support.levers import LONG, SHORT, write_run, write_seeds

LABELS = [
    '=HYPERLINK("x")',
    MARKUP,
    r"[a|b](c) *d* `e` \| ~~f~~",
    r"*\input{x} 50% & #1_^^41 ε=0.1 λ a--b",
]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    home, named = tmp_path_factory.mktemp("runs"), {}
    for index, label in enumerate(LABELS):
        scores = [-index, 3][: 1 + (index > 0)]
        named[label] = [write_seeds(home / f"{index}{t}", scores, task=t) for t in (SHORT, LONG)]
    return stalwart.compare(named, "random", episodes=4, processes=0)


def saved(found, path):
    found.save(path)
    found.save(path)  # It may replace its own.
    return path.read_text(encoding="utf-8")


def test_markdown_shows_each_label_as_plain_text_in_one_cell(found, tmp_path):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(saved(found, tmp_path / "a.md"))
    cells = [tokens[i + 1] for i, token in enumerate(tokens) if token.type == "td_open"]
    assert {child.type for cell in cells for child in cell.children} == {"text"}
    assert [cell.children[0].content for cell in cells[1:24:6]] == LABELS


def test_csv_holds_every_figure_in_full_and_no_formula(found, tmp_path):
    rows = list(csv.DictReader(saved(found, tmp_path / "a.csv").splitlines()))
    assert [row["label"] for row in rows[:4]] == [f"'{LABELS[0]}", *LABELS[1:]]
    assert not any(cell.startswith(("=", "/")) for row in rows for cell in row.values())
    assert [row["interval"] for row in rows[:2]] == ["one run", "method"]
    assert (float(rows[1]["low"]), float(rows[1]["high"])) == found.rows[1].ci95
    scores = [float(row["value"]) for row in rows if row["figure"] == "score"]
    assert scores == [score for row in found.rows for score in row.scores]
    assert {row["figure"] for row in rows} >= {"improvement", "difference", "share_above"}


def test_latex_escapes_every_special_character(found, tmp_path):
    text = saved(found, tmp_path / "a.tex")
    assert r"{*}\textbackslash{}input\{x\} 50\% \& \#1\_\textasciicircum{}" in text
    assert text.isascii()


@pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs TeX")
def test_latex_compiles_and_prints_the_labels(found, tmp_path):
    found.save(tmp_path / "tables.tex")
    preamble = r"\documentclass{article}\usepackage[a3paper]{geometry}\usepackage{booktabs}"
    (tmp_path / "a.tex").write_text(
        rf"{preamble}\begin{{document}}\input{{tables}}\end{{document}}"
    )
    for command in "pdflatex -halt-on-error a.tex", "pdftotext a.pdf":
        subprocess.run(command.split(), cwd=tmp_path, capture_output=True, check=True, input=b"")
    text = (tmp_path / "a.txt").read_text(encoding="utf-8")
    assert r"*\input{x} 50% & #1" in text
    assert "</script><script>" in text


@needs_chromium
def test_the_page_shows_labels_as_text_in_its_tables_and_its_chart(found, tmp_path):
    found.save(tmp_path / "a.html")
    page = Page(tmp_path / "a.html")
    assert (page.console, len(page.lines)) == ([], 2 * 5)  # In the chart and its legend.
    # Three tables of figures, four pairs, two plots of intervals, the overall one, and the legend.
    assert page.texts.count(MARKUP) == 3 + 4 + 2 + 1 + 1


def test_a_label_cannot_command_the_terminal_or_break_a_row(tmp_path):
    found = stalwart.compare({"a\x1b[2J\n\nb": write_run(tmp_path / "run", 1)}, episodes=1)
    assert found.rows[0].label == "a [2J b"
    assert "One episode gives no interval" in str(found)
