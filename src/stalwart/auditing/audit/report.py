"""An audit as a page that opens offline and prints well, or as a picture."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from stalwart.auditing.audit import charts, summary
from stalwart.auditing.audit.assessing import Assessed
from stalwart.auditing.audit.failures import Exhibit
from stalwart.auditing.audit.findings import Assessment, Audit, Criterion, Point, Verdict
from stalwart.auditing.audit.proving import Attempt
from stalwart.auditing.verifying import on_the_cpu
from stalwart.evaluation.scores import Score
from stalwart.formatting import at_most, count, interval, number, reading
from stalwart.policy.secrets import shareable
from stalwart.verification import picture
from stalwart.views import page, pictures
from stalwart.views.curves import Chart
from stalwart.views.page import Cell, Row

PAGES = (".html", *pictures.PICTURES)
MOST_FEATURES = 8


def write_report(
    audit: Audit, assessed: Sequence[Assessed], path: Path, private: list[str]
) -> None:
    """`private` are paths of this machine, of which the page gives only the last name."""
    if path.suffix.lower() != ".html":
        pictures.save(pictures.draw_row(charts.of_robustness(audit)[:2]), path)
        return
    title, drawn = f"Audit on {shareable(audit.env)}", list[Chart]()

    def places(more: list[Chart]) -> str:
        drawn.extend(more)
        return page.places(more)

    body = [
        f"<h1>{escape(title)}</h1>",
        _verdicts(audit),
        *map(page.paragraph, summary.preamble(audit)),
        *(page.paragraph(" ".join(summary.compared(each)), "lead") for each in audit.differences),
        *(page.paragraph(each, "lead") for each in summary.over_runs(audit)),
        *map(_findings, audit.policies),
        *(_tube(each.assessment.label, proof) for each in assessed for proof in each.proofs),
        *_regions(audit),
        *(
            f'<div class="whole">{_heading(each.assessment.label, exhibit)}'
            f"{places(charts.of_episode(each.scenario, exhibit))}</div>"
            for each in assessed
            for exhibit in each.exhibits
            if exhibit.outcome.trace
        ),
        f'<div class="whole"><h2>Returns under attacks and sensor faults</h2>'
        f"{places(charts.of_robustness(audit))}</div>",
        _record(audit),
        *map(_details, audit.policies),
    ]
    text = f'<article class="audit">{"".join(body)}</article>'
    for name in sorted(private, key=len, reverse=True):
        text = text.replace(escape(name), escape(shareable(name)))
    page.write_page(path, title, text, drawn)


def _items(sentences: Iterable[str]) -> str:
    return "".join(f"<li>{escape(sentence)}</li>" for sentence in sentences)


def _verdicts(audit: Audit) -> str:
    def row(found: Assessment, verdict: Verdict) -> Row:
        score, index = found.score, verdict.criterion.index
        if index is None:
            figures = [f"mean {number(score.return_mean)}", "", number(score.worst_return)]
        else:
            limit = score.limits[index]
            crossed = f"{limit.violations:,} of {score.episodes:,}"
            figures = [crossed, at_most(limit.rate_bound), reading(limit.worst)]
        figures[0] += f"\n{score.ended_early:,} ended early" * (score.ended_early > 0)
        headline = Cell(summary.word(verdict), f"verdict {verdict.verdict}")
        cause = Cell(_causes(found, verdict), "words")
        return [found.label, Cell(verdict.criterion.text, "words"), headline, *figures, cause]

    header: Row = ["Policy", Cell("Limit", "words"), Cell("Verdict", "words"), "Sampled"]
    header += ["Rate ≤", "Worst", Cell("What breaks it", "words")]
    rows = [row(each, verdict) for each in audit.policies for verdict in each.verdicts]
    scope = summary.scope(audit.policies[0])
    unless = (
        "Unless it says proven, it"
        if any(v.is_proven for p in audit.policies for v in p.verdicts)
        else "It"
    )
    note = f"A verdict is for episodes {scope}. {unless} is evidence, not proof. Bounds are at 95%."
    return f'<div class="opening">{page.table(header, rows)}{page.paragraph(note)}</div>' * bool(
        rows
    )


def _causes(found: Assessment, verdict: Verdict) -> str:
    criterion, failure = verdict.criterion, verdict.failure
    if criterion.is_hopeless(found.nominal):
        return "it needs no fault or attack"
    causes = [f"{edge.name}={edge.broken.text}" for edge in verdict.edges]
    causes += [f"attack at ε\xa0=\xa0{verdict.breaks_at:g}"] if verdict.breaks_at else []
    if criterion.crossed_anyway:
        worse = f"; more do with {', '.join(causes)}" if causes else ""
        return f"some episodes cross it with no fault or change{worse}"
    if failure and verdict.verdict != "held" and not any(each.is_stated for each in verdict.edges):
        causes.insert(0, summary.changes(failure) or f"the start of seed {failure.seed}")
    if verdict.verdict == "found" and not failure:
        causes.insert(0, "a start that the proof found")
    return ", ".join(causes) or "nothing that was tried"


def _findings(found: Assessment) -> str:
    parts = [f"<h2>{escape(found.label)}</h2><ul>{_items(summary.overview(found))}</ul>"]
    for verdict in found.verdicts:
        headline = summary.headline(found, verdict)
        parts.append(
            f"<h3>{escape(headline)}</h3><ul>{_items(summary.evidence(found, verdict))}</ul>"
        )
        parts += [f"<pre>{escape(verdict.failure.command)}</pre>"] if verdict.failure else []
        if proof := verdict.proof:
            parts.append(
                f"<ul>{_items(summary.proven(proof))}</ul><pre>{escape(proof.command)}</pre>"
            )
    return "".join(parts)


def _tube(label: str, attempt: Attempt) -> str:
    title = f"{label}: the proof for {attempt.search.loop.claim.limits[0].text}"
    with on_the_cpu():
        drawn = pictures.as_html(picture.draw(*attempt), attempt.result.headline)
    return f'<div class="whole"><h2>{escape(title)}</h2>{drawn}</div>'


def _regions(audit: Audit) -> Iterator[str]:
    """For each criterion: two conditions together, and then each alone."""
    for rank in range(max(len(each.verdicts) for each in audit.policies)):
        judged = [(p, p.verdicts[rank].criterion) for p in audit.policies if rank < len(p.verdicts)]
        yield _legend(judged)
        for found, criterion in judged:
            if region := found.region:
                rows: list[Row] = [
                    [size, *(_cell(point, criterion) for point in row)]
                    for size, row in region.rows.items()
                ]
                sizes = [point.text for point in next(iter(region.rows.values()))]
                caption = f"{found.label}: {region.other} across, and {region.name} down"
                yield _grid(caption, sizes, rows)
        grids: dict[tuple[str, ...], list[Row]] = {}
        for found, criterion in judged:
            for sweep in found.sweeps:
                name = summary.condition_name(sweep.option, sweep.name)
                row: Row = [found.label, *(_cell(point, criterion) for point in sweep.points)]
                grids.setdefault((name, *(point.text for point in sweep.points)), []).append(row)
        tables = (_grid(f"Only {name}", sizes, rows) for (name, *sizes), rows in grids.items())
        yield f'<section class="grids">{"".join(tables)}</section>'


def _legend(judged: Sequence[tuple[Assessment, Criterion]]) -> str:
    (_, criterion), is_yellow = judged[0], any(each.crossed_anyway for _, each in judged)
    is_limit = criterion.index is not None
    scores = (p.score for found, _ in judged for sweep in found.sweeps for p in sweep.points)
    sentences = [
        f"Each cell gives {'the episodes that crossed it' if is_limit else 'the mean return'}.",
        "Blue cells held, and orange ones, in bold, did not.",
        *["Yellow ones are no worse than with no change."] * is_yellow,
        *["A star means that some episodes ended early."]
        * any(s and s.ended_early for s in scores),
    ]
    title = f"The safe region for {criterion.text if is_limit else 'the return'}"
    return f"<h2>{escape(title)}</h2>{page.paragraph(' '.join(sentences))}"


def _grid(caption: str, sizes: list[str], rows: Sequence[Row]) -> str:
    table, kind = page.table(["", *sizes], rows), "wide" * (len(sizes) > 4)
    return f'<div class="grid {kind}"><h3>{escape(caption)}</h3>{table}</div>'


def _cell(point: Point, criterion: Criterion) -> Cell:
    score, kind = point.score, "found" if criterion.is_broken(point.score) else "held"
    kind = "broken" if criterion.is_broken_by_change(score) else kind
    if score is None:
        return Cell("failed", kind)
    star = "*" * (score.ended_early > 0)
    if criterion.index is None:
        return Cell(number(score.return_mean) + star, kind)
    return Cell(f"{score.limits[criterion.index].violations}/{score.episodes}{star}", kind)


def _heading(label: str, exhibit: Exhibit) -> str:
    outcome = exhibit.outcome
    which = "the failure that the search found" if exhibit.is_searched else "the worst episode"
    limit = "" if exhibit.criterion.index is None else f" for {exhibit.criterion.text}"
    sizes = (f"{each.target.name}={each.low:.4g}{each.unit}" for each in outcome.conditions)
    ending = {"diverged": " The simulator then diverged."}.get(outcome.ending, "")
    facts = (
        f"{', '.join([f'Seed {outcome.seed}', *sizes])}. It scored {number(outcome.total)} in "
        f"{count(outcome.length, 'step')}.{ending}"
    )
    return f"<h2>{escape(f'{label}: {which}{limit}')}</h2>{page.paragraph(facts)}"


def _record(audit: Audit) -> str:
    record, (first, last) = audit.provenance, audit.provenance.seeds
    arguments = ", ".join(f"{name}={value!r}" for name, value in record.env_args.items())
    entries = {
        f"SHA-256 of {each.label}": f"{each.sha256} ({each.hashed})" if each.sha256 else "no file"
        for each in audit.policies
    }
    wrapped = (each for each in audit.policies if each.wrappers)
    entries |= {f"Wrappers of {p.label}": ", ".join(shareable(p.wrappers)) for p in wrapped}
    entries |= {"Environment": shareable(audit.env), "Its arguments": arguments or "none"}
    entries |= {"SHA-256 of its file": record.env_sha256} if record.env_sha256 else {}
    entries |= {
        "Seeds": f"{first} to {last}. Searches go on from {last + 1}.",
        "Versions": ", ".join(map(" ".join, record.versions.items())),
        "Date": record.date,
    }
    return (
        f'<div class="whole"><h2>Record</h2>{page.definitions("record", entries)}'
        f"{page.paragraph('To repeat this audit:')}<pre>{escape(record.command)}</pre>"
        '<p class="signature"><span>Reviewed by</span><span>Date</span></p></div>'
    )


def _details(found: Assessment) -> str:
    named: list[tuple[str, Score | None]] = [("no fault or change", found.nominal)]
    named += [("the stated conditions", found.together)] if found.together else []
    named += [(f"{s.name}={p.text}", p.score) for s in found.sweeps for p in s.points]
    named += [
        (f"{name} at ε = {v.eps:.4g}", s) for v in found.levels for name, s in v.scores.items()
    ]
    criteria = [verdict.criterion for verdict in found.verdicts]

    def row(name: str, score: Score | None) -> Row:
        first = Cell(name, "broken" * any(each.is_broken(score) for each in criteria))
        if score is None:
            return [first, "failed"]
        ends = interval(score.return_ci95) if score.return_ci95 else "–"
        limits = (f"{each.violations} ({reading(each.worst)})" for each in score.limits)
        figures = (
            number(score.return_mean),
            ends,
            number(score.worst_return),
            str(score.ended_early),
        )
        return [first, f"{score.episodes:,}", *figures, *limits]

    header = ["Under", "Episodes", "Mean return", "95% interval", "Worst", "Ended early"]
    header += [f"Crossed {each.limit} (worst)" for each in found.nominal.limits]
    tables = page.table(header, [row(*pair) for pair in named])
    if features := list(found.sensitivity.items())[:MOST_FEATURES]:
        eps = found.breaks_at or found.levels[-1].eps
        header = [f"When only this is off by ε = {eps:g}", *(name for name, _ in features)]
        tables += page.table(
            header, [["the action changes by", *(f"{c:.1%}" for _, c in features)]]
        )
    return f'<div class="details"><h2>{escape(found.label)}: every figure</h2>{tables}</div>'
