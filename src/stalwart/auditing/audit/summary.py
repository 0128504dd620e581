"""An audit in plain words."""

from collections.abc import Iterator

from stalwart.auditing.audit.findings import (
    BREAKING_LOSS,
    Assessment,
    Audit,
    Criterion,
    Edge,
    Failure,
    Level,
    Point,
    Proof,
    Region,
    Verdict,
)
from stalwart.auditing.wording import attacks_left_out, crossings, estimate, mean, more_episodes
from stalwart.evaluation.sampler import NOT_REPEATABLE
from stalwart.evaluation.scores import CloseCalls, Difference, LimitScore, Score
from stalwart.formatting import count, down, interval, number, reading, up
from stalwart.policy.secrets import shareable

FAULTS = {
    "bias": "a steady error in the readings",
    "noise": "noisy readings",
    "delay": "late readings",
    "drop": "lost readings",
    "action_delay": "late commands",
    "stuck": "a sticking actuator",
    "gain": "the actuator's gain",
    "lag": "a lagging actuator",
    "rate": "a rate limit on the actuator",
    "action_noise": "a noisy actuator",
}
_HEADLINES = {"held": "held", "found": "broken in a search", "broken": "broken"}


def summary(audit: Audit) -> str:
    blocks = ["\n".join(preamble(audit))]
    for each in audit.policies:
        lines = [each.label, *(f"  {line}" for line in overview(each))]
        for verdict in each.verdicts:
            lines.append(f"  {headline(each, verdict)}")
            lines += [f"    {line}" for line in evidence(each, verdict)]
            if verdict.failure:
                lines.append(f"      {verdict.failure.command}")
            if verdict.proof:
                lines += [f"    {line}" for line in proven(verdict.proof)]
                lines.append(f"      {verdict.proof.command}")
        blocks.append("\n".join(lines))
    blocks += [" ".join(compared(each)) for each in audit.differences]
    return "\n\n".join([*blocks, *over_runs(audit)])


def over_runs(audit: Audit) -> Iterator[str]:
    """A paragraph for each folder of seeds, and for any policy that is measured against one."""
    for each in audit.experiments:
        runs, first, sentences = len(each.runs), audit.experiments[0], []
        if is_folder := each.runs != [each.label]:
            sizes = sorted(size for size in each.breaks_at if size is not None)
            where = f", at ε = {', '.join(f'{size:g}' for size in sizes)}" * bool(sizes)
            sentences.append(
                f"Over the {count(runs, 'run')} of {each.label}, the interquartile mean return is "
                f"{estimate(each.iqm)}. Every verdict held for {each.held} of {runs}, and an "
                f"attack broke {len(sizes)}{where}."
            )
        if each.difference and (is_folder or first.runs != [first.label]):
            ends = each.difference.ci95 or each.difference.episodes_ci95
            doubt = ", which may be chance" * (ends is None or ends[0] <= 0 <= ends[1])
            sentences.append(
                f"The return of {each.label} less that of {first.label} is "
                f"{estimate(each.difference)}{doubt}."
            )
        yield from [" ".join(sentences)] * bool(sentences)


def preamble(audit: Audit) -> Iterator[str]:
    stated = f", under {' '.join(audit.conditions)}" * bool(audit.conditions)
    episodes = count(audit.episodes, "episode")
    yield f"Each policy played the same {episodes} of {shareable(audit.env)}{stated}."
    criteria = [verdict.criterion for each in audit.policies for verdict in each.verdicts]
    if any(each.index is not None for each in criteria):
        yield "A limit counts as broken once any episode crosses it."
    elif not all(each.is_stated for each in criteria):
        yield (
            f"No limit was given, so a policy counts as broken once it loses {BREAKING_LOSS:.0%} "
            "of its lead over random actions."
        )
    if shown := [f"{name} {unit:.3g}" for name, unit in list(audit.units.items())[:12]]:
        yield (
            f"An attack may move each reading by ε times its unit ({audit.scale}): "
            f"{', '.join(shown)}{', …' * (len(audit.units) > len(shown))}."
        )


def overview(found: Assessment) -> Iterator[str]:
    yield f"It scores {mean(found.nominal)}, where random actions score {number(found.random)}."
    if found.together:
        yield f"Under the stated conditions together, it scores {mean(found.together)}."
    if found.collapsed:
        yield "It always takes the same action, so its robustness means nothing."
    if not found.repeats:
        yield NOT_REPEATABLE
    if not found.verdicts:
        yield "That is no better than chance, so there is nothing to break."
    if leading := [name for name, change in found.sensitivity.items() if change > 0][:2]:
        yield f"It is most sensitive to {', then '.join(leading)}."
    yield from attacks_left_out(found.left_out)
    if found.uncertified_because:
        yield f"Nothing is proven: {found.uncertified_because}."


def scope(found: Assessment) -> str:
    """What its verdicts are for."""
    return "under the stated conditions" if found.together else "with no fault or attack"


def headline(found: Assessment, verdict: Verdict) -> str:
    return f"{verdict.criterion.text}: {word(verdict).upper()}, {scope(found)}"


def word(verdict: Verdict) -> str:
    return "proven" if verdict.is_proven else _HEADLINES[verdict.verdict]


def proven(proof: Proof) -> Iterator[str]:
    """Its command belongs after the last sentence."""
    found = proof.verification
    yield f"{'' if proof.is_in_scope else 'This leaves out the faults. '}{found.headline}"
    yield from [f"That covers every attack at ε = {proof.eps:g}."] * (proof.eps > 0)
    yield from found.details()
    yield "To try for longer:" if found.verdict == "unknown" else "To repeat that:"


def evidence(found: Assessment, verdict: Verdict) -> Iterator[str]:
    """What a verdict rests on. Any failure's command belongs after the last sentence."""
    criterion = verdict.criterion
    if criterion.index is not None:
        limit, episodes = found.score.limits[criterion.index], found.score.episodes
        where = "Under the stated conditions" if found.together else "With no fault or change"
        advice = more_episodes(limit, episodes)
        yield f"{where}, it is {crossings(limit, episodes)} {advice}".strip()
        if found.together:
            nominal = crossings(found.nominal.limits[criterion.index], episodes)
            yield f"With no fault or change, it is {nominal}"
    if criterion.is_hopeless(found.nominal):
        yield "It takes no fault or attack to break it, so no size of one is given."
    else:
        if criterion.crossed_anyway:
            yield "So below, a size counts as breaking it only if more episodes then cross."
        yield from _of_edges(found, verdict)
        yield from _of_region(found.region, criterion)
        yield from _of_attacks(found, verdict)
    yield from _of_search(verdict)


def compared(difference: Difference) -> Iterator[str]:
    label, other, ends = difference.label, difference.other, difference.return_ci95
    same, is_less = (
        f"On the same {count(difference.episodes, 'episode')}",
        difference.return_mean < 0,
    )
    if difference.diverged:
        yield (
            f"{same}, the returns of {label} and {other} do not compare, since the simulator "
            f"diverged in {difference.diverged:,}."
        )
    elif ends == (0, 0):
        yield f"{same}, {label} and {other} score the same in each."
    else:
        doubt = ", which may be chance" * (ends is None or ends[0] <= 0 <= ends[1])
        spread = interval(ends and ((-ends[1], -ends[0]) if is_less else ends))
        yield (
            f"{same}, {label} scores {number(abs(difference.return_mean))} "
            f"{'less' if is_less else 'more'} than {other} "
            f"({'95% interval ' * bool(ends)}{spread}){doubt}."
        )
    for each in difference.limits:
        if not each.only_this + each.only_other:
            yield f"In no episode does one cross {each.limit} and not the other."
            continue
        chance = "p < 0.001" if each.p_value < 0.001 else f"p = {up(each.p_value, 3):g}"
        yield (
            f"Only {label} crosses {each.limit} in {each.only_this:,} of them, and only {other} in "
            f"{each.only_other:,} ({chance}{', which may be chance' * (each.p_value >= 0.05)})."
        )


def condition_name(option: str, name: str) -> str:
    return f"{FAULTS[name.partition('.')[0]]} ({name})" if option == "--fault" else name


def changes(failure: Failure) -> str:
    sizes = *failure.vary.items(), *failure.faults.items()
    return " with ".join(f"{name}={size}" for name, size in sizes)


def harm(criterion: Criterion, score: Score | None) -> str:
    if score is None:
        return "the environment failed"
    if criterion.index is None:
        return f"it scores {mean(score)}"
    limit = score.limits[criterion.index]
    text = f"{limit.violations:,} of {score.episodes:,} cross, at worst {reading(limit.worst)}"
    text += _early(score)
    if not score.close_calls or not (close := score.close_calls[criterion.index]).episodes:
        return text
    return (
        f"{text}; and {close.violations} of {count(close.episodes, 'other')} that had come "
        f"closest, at worst {reading(close.worst)}"
    )


def _of_edges(found: Assessment, verdict: Verdict) -> Iterator[str]:
    for edge in verdict.edges:
        yield _of_edge(edge, verdict.criterion)
    breaking = {(edge.option, edge.name) for edge in verdict.edges}
    held = [sweep for sweep in found.sweeps if (sweep.option, sweep.name) not in breaking]
    if spans := [f"{sweep.name}={_span(sweep.points)}" for sweep in held]:
        verb = "It is no worse" if verdict.criterion.crossed_anyway else "It holds"
        yield f"{verb} at each size that was tried of: {', '.join(spans)}."


def _of_edge(edge: Edge, criterion: Criterion) -> str:
    cause = FAULTS[edge.name.partition(".")[0]] if edge.option == "--fault" else "a parameter"
    first, last = edge.broken, edge.furthest
    after = f" (not yet at {edge.held.text})" if edge.held else ""
    result = harm(criterion, first.score) + (f" ({first.error})" if first.error else "")
    text = f"It is broken by {cause}, at {edge.name}={first.text}{after}: {result}."
    if last == first or criterion.index is None or last.score is None:
        return text
    violations = last.score.limits[criterion.index].violations
    return f"{text} At {last.text} it is {violations:,}{_early(last.score)}."


def _early(score: Score) -> str:
    """An episode that has ended crosses nothing more, which is no sign of safety."""
    return f" ({score.ended_early:,} ended early)" * (score.ended_early > 0)


def _span(points: list[Point]) -> str:
    early = max(point.score.ended_early if point.score else 0 for point in points)
    ends = ":".join(dict.fromkeys((points[0].text, points[-1].text)))
    return ends + f" (up to {early:,} ended early)" * (early > 0)


def _of_region(region: Region | None, criterion: Criterion) -> Iterator[str]:
    if region:
        cells = [criterion.is_broken(each.score) for row in region.rows.values() for each in row]
        yield (
            f"On a grid of {region.other} and {region.name} together, it is broken in "
            f"{sum(cells)} of {len(cells)} cells."
        )


def _of_attacks(found: Assessment, verdict: Verdict) -> Iterator[str]:
    criterion, breaks_at = verdict.criterion, verdict.breaks_at
    held = [level for level in found.levels if breaks_at is None or level.eps < breaks_at]
    if held:
        last = held[-1]
        result = harm(criterion, _strongest(last, criterion)[1])
        did = "made it worse" if criterion.crossed_anyway else "broke it"
        yield (
            f"No attack {did} up to ε = {last.eps:g}. Under the worst of "
            f"{count(len(last.attacks), 'attack')} and a constant bias, {result}. That is "
            "evidence, not proof."
        )
        if last.certified_rate is not None:
            rate = down(last.certified_rate, 2)
            yield f"There, its action is proven to hold at {rate:.0%} of the states sampled."
        if last.largest_deviation is not None:
            yield (
                f"There, its action is proven to move by at most "
                f"{up(last.largest_deviation, 2):.0%} of its range at any visited state."
            )
    if breaks_at is not None:
        name, score = _strongest(found.levels[len(held)], criterion)
        name = "a constant bias" if name == "bias" else name
        yield f"It breaks at ε = {breaks_at:g}: under {name}, {harm(criterion, score)}."
    if noisy := next(
        (v for v in found.levels if criterion.is_broken_by_change(v.scores["noise"])), None
    ):
        result = harm(criterion, noisy.scores["noise"])
        yield f"Gaussian noise breaks it at ε = {noisy.eps:g}: {result}."


def _strongest(level: Level, criterion: Criterion) -> tuple[str, Score]:
    def severity(name: str) -> tuple[bool, int, float]:
        score, index = level.scores[name], criterion.index
        if index is None:
            return criterion.is_broken(score), 0, -score.return_mean
        found: list[LimitScore | CloseCalls] = [
            score.limits[index],
            *score.close_calls[index : index + 1],
        ]
        sign = 1 if criterion.is_upper else -1
        furthest = max((sign * each.worst for each in found if each.worst is not None), default=0)
        violations = sum(each.violations for each in found)
        return criterion.is_broken_by_change(score), violations, furthest

    name = max(level.within_box, key=severity)
    return name, level.scores[name]


def _of_search(verdict: Verdict) -> Iterator[str]:
    searched, failure = count(verdict.searched, "episode"), verdict.failure
    what = "a return below that" if verdict.criterion.index is None else "a crossing"
    if failure is None:
        if verdict.searched:
            yield f"A search of {searched} did not find {what}. That is evidence, not proof."
        return
    cause = changes(failure) and f"The smallest change that it found is {changes(failure)}"
    result = f"reaches {reading(failure.worst)}"
    if failure.error or failure.worst is None:
        result = f"fails ({failure.error or 'a signal is missing'})"
    elif not failure.repeats:
        result = "failed, but did not repeat that, so the episode depends on more than its seed"
    yield (
        f"A search of {searched}, which count in no rate, found {what}. "
        f"{cause or 'It needs no fault or change'}: seed {failure.seed} then {result}. "
        "To replay it:"
    )
