"""A comparison as text, Markdown, LaTeX or CSV. In each, a label stays the text that it is."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stalwart.comparing import tables
from stalwart.comparing.analysis import ALL
from stalwart.comparing.findings import Findings
from stalwart.errors import InputError
from stalwart.evaluation.aggregates import Estimate
from stalwart.files import PathLike, make_room_for, write_text
from stalwart.policy.secrets import shareable
from stalwart.storage.logs import format_rows
from stalwart.storage.outputs import require_replaceable

SUFFIXES = (".md", ".tex", ".csv", ".html")
_WIDTH = 100
_MARKDOWN = re.compile(r"[\\`*_\[\]<>|&~$#@{}^]|:(?=\S)|(?<=www)\.")
_LATEX = {
    **{each: f"\\{each}" for each in "&%$#_{}"},
    # After a row's `\\`, these would be its options.
    **{each: f"{{{each}}}" for each in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "†": r"\textsuperscript{\dag}",
    "–": "--",
    "…": r"\dots{}",
    "≤": r"\ensuremath{\le}",
    "≥": r"\ensuremath{\ge}",
    "∞": r"\ensuremath{\infty}",
    "λ": r"\ensuremath{\lambda}",  # Unicode spells it otherwise.
    "Λ": r"\ensuremath{\Lambda}",
}
_GREEK = "αβγδεζηθικμνξπρστυφχψωΓΔΘΞΠΣΦΨΩ"  # pdfLaTeX has them only in maths.


def destination(out: PathLike) -> Path:
    path = Path(out).expanduser()
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise InputError(f"{path} should be a file whose name ends in {', '.join(SUFFIXES)}.")
    require_replaceable(path, suffix if suffix == ".html" else f"comparison{suffix}")
    if not (home := next(each for each in path.absolute().parents if each.exists())).is_dir():
        raise InputError(f"{path} cannot be written, since {home} is not a folder.")
    return path


def write(found: Findings, path: Path) -> None:
    make_room_for(path)
    if (suffix := path.suffix.lower()) == ".html":
        from stalwart.comparing.report import write_report  # Plotly is slow to load.

        write_report(found, path)
    else:
        write_text(path, {".md": as_markdown, ".tex": as_latex, ".csv": as_csv}[suffix](found))


def as_text(found: Findings) -> str:
    blocks = []
    for table in tables.tables(found):
        lines = (
            "  ".join(["", *row]) for row in _aligned([table.header, *table.rows], table.words)
        )
        blocks.append("\n".join([textwrap.fill(f"{table.title}. {table.note}", _WIDTH), *lines]))
    notes = "\n".join(textwrap.fill(note, _WIDTH) for note in tables.notes(found))
    return "\n\n".join(filter(None, [*blocks, notes]))


def _aligned(rows: Sequence[Sequence[str]], words: int) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [(str.ljust if i < words else str.rjust)(cell, widths[i]) for i, cell in enumerate(row)]
        for row in rows
    ]


def as_markdown(found: Findings) -> str:
    blocks = ["<!-- Written by stalwart compare. -->"]
    for table in tables.tables(found):
        rule = ["---" if i < table.words else "--:" for i in range(len(table.header))]
        rows = [list(map(_markdown, row)) for row in (table.header, *table.rows)]
        lines = (f"| {' | '.join(row)} |" for row in (rows[0], rule, *rows[1:]))
        blocks += [f"### {_markdown(table.title)}", _markdown(table.note), "\n".join(lines)]
    return "\n\n".join([*blocks, *map(_markdown, tables.notes(found))]) + "\n"


def _markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", text)


def as_latex(found: Findings) -> str:
    """Floats to `\\input`. The notes go in the first one's caption."""
    blocks, notes = [], list(tables.notes(found))
    for table in tables.tables(found):
        rows = [
            [(_latex if i < table.words else _latex_figure)(cell) for i, cell in enumerate(row)]
            for row in (table.header, *table.rows)
        ]
        header, *body = (rf"    {' & '.join(row)} \\" for row in _aligned(rows, table.words))
        caption, notes = " ".join([f"{table.title}.", table.note, *notes]), []
        columns = "l" * table.words + "r" * (len(table.header) - table.words)
        lines = [
            r"\begin{table}[htbp]",
            r"  \centering\small\setlength{\tabcolsep}{4pt}",
            rf"  \caption{{{_latex(caption)}}}\smallskip",
            rf"  \begin{{tabular}}{{{columns}}}",
            *(r"    \toprule", header, r"    \midrule", *body, r"    \bottomrule"),
            r"  \end{tabular}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    return (
        "% Written by stalwart compare. It needs \\usepackage{booktabs}.\n"
        + "\n\n".join(blocks)
        + "\n"
    )


def _latex(text: str) -> str:
    def letter(each: str) -> str:
        if each not in _GREEK:
            return _LATEX.get(each, each)
        name = unicodedata.name(each).rpartition(" ")[2]
        return rf"\ensuremath{{\{name.title() if each.isupper() else name.lower()}}}"

    # Two hyphens would become a dash.
    return "-{}-".join("".join(map(letter, part)) for part in text.split("--"))


def _latex_figure(text: str) -> str:
    return re.sub(r"(?<![\w-])-(?=\d)", "$-$", _latex(text))


def as_csv(found: Findings) -> str:
    header = "label", "env", "runs", "figure", "against", "value", "low", "high", "interval"
    return format_rows([header, *_records(found)])


def _records(found: Findings) -> Iterator[list[Any]]:
    """A row for each figure, with all its digits."""
    for row in (*found.rows, *found.overall):
        yield [row.label, row.env, row.runs, "iqm", None, *_with_interval(row.estimate)]
    for pair in found.improvement:
        env = pair.envs[0] if len(pair.envs) == 1 else ALL
        chance = Estimate(pair.probability, pair.ci95, None)
        for figure, each in ("improvement", chance), ("difference", pair.difference):
            yield [pair.label, env, None, figure, pair.other, *_with_interval(each)]
    for row in found.rows:
        for path, score in zip(row.paths, row.scores, strict=True):
            yield [row.label, row.env, 1, "score", shareable(path), score, None, None, None]
    env = ALL if found.pooled else found.rows[0].env
    for profile in found.profiles:
        for index, level in enumerate(profile.thresholds):
            share = Estimate(
                profile.shares[index], profile.ci95[index] if profile.ci95 else None, None
            )
            yield [profile.label, env, None, "share_above", level, *_with_interval(share)]


def _with_interval(estimate: Estimate) -> list[Any]:
    if estimate.ci95:
        return [estimate.value, *estimate.ci95, "method"]
    ends = estimate.episodes_ci95
    return [estimate.value, *ends, "one run"] if ends else [estimate.value, None, None, None]
