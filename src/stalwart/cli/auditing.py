"""`attack`, `certify` and `audit`."""

import statistics
from collections.abc import Iterator
from dataclasses import asdict
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stalwart import helpers
from stalwart.auditing.registry import ATTACKS
from stalwart.cli.options import FirstSeed, NetworkPath, OtherEnv, Trust
from stalwart.cli.output import Report, reported
from stalwart.cli.process import tune_process
from stalwart.cli.scenarios import Faults, Limits, Names, Ray, Trace, Vary, sizes_of
from stalwart.cli.seeds import PolicyOrSeeds, over_runs
from stalwart.cli.threats import Budget, Episodes, Eps, Processes, Scale, listed, threat_of
from stalwart.formatting import at_most, count, down, interval, number, reading, up

if TYPE_CHECKING:
    from stalwart.auditing.attacking import Attacked
    from stalwart.auditing.certifying import Certificate

_HELP = f"Any of {', '.join(ATTACKS)}. By default, all that apply."
Attacks = Annotated[list[str] | None, typer.Option(metavar="NAME ...", help=_HELP)]


@reported
def attack(
    policy: PolicyOrSeeds,
    eps: Eps,
    scale: Scale = None,
    attack: Attacks = None,
    episodes: Episodes = 10,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    limits: Limits = None,
    vary: Vary = None,
    faults: Faults = None,
    names: Names = None,
    trace: Trace = None,
    budget: Budget = 1.0,
    processes: Processes = None,
    trust: Trust = False,
) -> Report:
    """Attack a policy's observations, and report the harm.

    That is its return under each attack, and the limits that it then crosses.
    """
    tune_process()
    if processes != 0 and not attack:
        helpers.start_early(helpers.AUDITING)
    with helpers.importing():
        from stalwart.auditing import attacking

    result = attacking.attack(
        policy,
        threat_of(eps, scale),
        listed(attack),
        episodes=episodes,
        seed=seed,
        env=env,
        limits=limits,
        vary=sizes_of("--vary", vary),
        faults=sizes_of("--fault", faults),
        names=names,
        trace=trace,
        budget=budget,
        processes=processes,
        trust=trust,
        progress=True,
    )
    fields, text, _ = over_runs(result, _report_attacks)
    caveat = "A stronger attack may do more harm. For what is proven, use: stalwart certify"
    return Report(fields, f"{text}\n{caveat}")


@reported
def certify(
    policy: NetworkPath,
    eps: Eps,
    scale: Scale = None,
    episodes: Episodes = 10,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    budget: Budget = 1.0,
    trust: Trust = False,
) -> Report:
    """Prove where no attack can change a policy's action.

    For discrete actions, also prove a floor under its return.
    """
    tune_process()
    with helpers.importing():
        from stalwart.auditing import certifying

    threat = threat_of(eps, scale)
    result = certifying.certify(
        policy, threat, episodes=episodes, seed=seed, env=env, budget=budget, trust=trust
    )
    fields = {**asdict(result), "certified_return": result.certified_return}
    return Report(fields, "\n".join(_describe_certificate(result)))


@reported
def audit(
    policies: Annotated[
        list[Path],
        typer.Argument(metavar="POLICY ...", help="Policies or controllers, as for eval."),
    ],
    eps: Annotated[
        list[str] | None,
        typer.Option(metavar="E ...", help="By default, rising sizes in standard deviations."),
    ] = None,
    scale: Scale = None,
    episodes: Annotated[
        int | None, typer.Option(metavar="N", help="How many to play: 10, or with limits 100.")
    ] = None,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    limits: Limits = None,
    vary: Vary = None,
    faults: Faults = None,
    names: Names = None,
    threshold: Annotated[
        float | None,
        typer.Option(metavar="R", help="A mean return below which a policy is broken."),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="An .html page, or a .png, .pdf or .svg.")
    ] = Path("audit.html"),
    budget: Budget = 1.0,
    processes: Processes = None,
    ray: Ray = None,
    trust: Trust = False,
) -> Report:
    """Find how far policies can be trusted, and write a page.

    It covers limits, drifting parameters, faults, attacks and proofs.
    """
    tune_process()
    if processes != 0:
        helpers.start_early(helpers.AUDITING)
    with helpers.importing():
        from stalwart.auditing.audit import api as auditing

    result = auditing.audit(
        policies,
        listed(eps),
        scale=scale,
        episodes=episodes,
        seed=seed,
        env=env,
        limits=limits,
        vary=sizes_of("--vary", vary),
        faults=sizes_of("--fault", faults),
        names=names,
        threshold=threshold,
        ray=ray,
        out=out,
        budget=budget,
        processes=processes,
        trust=trust,
        progress=True,
    )
    return Report({**asdict(result), "page": str(out)}, f"{result}\n\nSaved in {out}")


def _report_attacks(result: "Attacked") -> Report:
    from stalwart.threats.threat import describe_radii

    heading = f"Mean return over {count(result.scores['natural'].episodes, 'episode')}:"
    lines = [describe_radii(result.radii), heading, *_describe_attacks(result)]
    return Report({**asdict(result), "worst": result.worst}, "\n".join(lines))


def _describe_attacks(result: "Attacked") -> Iterator[str]:
    rows = [["", "mean", "95% interval", "worst episode", "ended early"]]
    rows[0] += [f"{limit.limit}: crossed, rate at most, worst" for limit in result.limits]
    for name, score in result.scores.items():
        ends = interval(score.return_ci95) if score.return_ci95 else "–"
        early = f"{score.ended_early:,}" + f" ({score.diverged:,} diverged)" * (score.diverged > 0)
        rows.append([name, f"{score.return_mean:,.2f}", ends, number(score.worst_return), early])
        rows[-1] += [
            f"{each.violations:,} {at_most(each.rate_bound):>6} {reading(each.worst):>10}"
            for each in score.limits
        ]
    rows.append(["worst", f"{result.worst:,.2f}"])
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    for name, *cells in rows:
        yield "  ".join(["", name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])


def _describe_certificate(result: "Certificate") -> Iterator[str]:
    from stalwart.threats.threat import describe_radii

    episodes, radii = count(len(result.floors), "episode"), result.certified_radii
    yield describe_radii(result.radii)
    yield f"Natural return over {episodes}: {result.natural:,.2f}"
    if radii:
        yield (
            f"Of {count(len(radii), 'visited state')}, the action is proven to hold at "
            f"{down(result.certified_rate or 0, 3):.1%}, and shown to change at "
            f"{result.refuted_rate:.1%}."
        )
        yield f"Median certified radius: ε = {statistics.median(radii):.3g}"
    if result.largest_deviation is not None:
        moves = ", ".join(f"{up(move, 5):g}" for move in result.largest_deviation)
        yield f"At any visited state, the continuous action is proven to move by at most: {moves}"
    if result.greedy_worst_case is not None:
        yield f"Greedy worst-case return (an estimate only): {result.greedy_worst_case:,.2f}"
    proven = [floor for floor in result.floors if floor is not None]
    provided = f", provided that {result.premise}" if result.premise else ""
    if result.certified_return is not None:
        floor = down(result.certified_return, 2)
        yield f"Certified return: no attack can bring these episodes below {floor:,.2f}{provided}."
    elif proven:
        yield (
            f"A floor was proven for {len(proven)} of {episodes}, the lowest "
            f"{down(min(proven), 2):,.2f}{provided}. For the rest, {result.unproven_because}."
        )
    else:
        yield f"No floor under the return was proven: {result.unproven_because}."
