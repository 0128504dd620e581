from dataclasses import asdict
from typing import Annotated

import typer

import stalwart
from stalwart.auditing.registry import ATTACKS
from stalwart.cli.common import (
    FirstSeed,
    Json,
    OtherEnv,
    PolicyPath,
    Trust,
    count,
    report,
    stdout_kept_clean,
)
from stalwart.cli.process import tune_process
from stalwart.cli.threats import Budget, Episodes, Eps, Scale, listed, threat_of

_HELP = f"Any of {', '.join(ATTACKS)}. By default, all that apply."
Attacks = Annotated[list[str] | None, typer.Option(metavar="NAME ...", help=_HELP)]


def command(
    policy: PolicyPath,
    eps: Eps,
    scale: Scale = None,
    attack: Attacks = None,
    episodes: Episodes = 10,
    seed: FirstSeed = 0,
    env: OtherEnv = None,
    budget: Budget = 1.0,
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Report a policy's return under attacks on its observations."""
    from stalwart.threats.threat import describe_radii

    tune_process()
    with stdout_kept_clean(as_json):
        result = stalwart.attack(
            policy,
            threat_of(eps, scale),
            listed(attack),
            episodes=episodes,
            seed=seed,
            env=env,
            budget=budget,
            trust=trust,
            progress=True,
        )
    returns = {"natural": result.natural, **result.attacks, "worst": result.worst}
    lines = [
        describe_radii(result.radii),
        f"Mean return over {count(episodes, 'episode')}:",
        *(f"  {name:<10}{value:>12,.2f}" for name, value in returns.items()),
        "A stronger attack may do more harm. For what is proven, use: stalwart certify",
    ]
    report(as_json, {**asdict(result), "worst": result.worst}, "\n".join(lines))
