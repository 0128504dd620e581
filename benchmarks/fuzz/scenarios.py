"""The texts of `--limit`, `--names`, `--vary`, `--fault`, `--where` and `--start`."""

import functools
import random
from pathlib import Path

import stalwart
from benchmarks.fuzz.changes import STORED, typed
from stalwart.auditing.subjects import as_policy_victim
from stalwart.cli.scenarios import sizes_of
from stalwart.verification.plant import Plant
from stalwart.verification.starts import start_box
from tests.support import furnace

NUMBERS = ["0", "-0", "1e308", "-1e308", "1e38", "1e-320", "1e400", "9" * 30, "٣", "−", "e", "."]
LIMIT_WORDS = [*NUMBERS, *"()+-*/×≤[]", "<=", ">=", "abs(", "sum(", "(" * 30, "*1e200", "/1e-300"]
LIMIT_WORDS += ["obs[0]", "action", "return", "length", "info.", "info.phase", "T", "+T" * 450]
SIZE_WORDS = [*NUMBERS, *":x%=.[]", "[:]", "[-1]", "[0,0]", "__class__", ".shape", ".T", "env."]
LIMITS = (
    "obs[0]<=10",
    "abs(T - setpoint) <= 2.5",
    "2*(T+1)/3 - action[0] >= -1e2",
    "info.flux.out[0] + info['cost'] <= 4",
    "sum(info.cost) - 0.1*length <= 5",
    "return>=-50",
)
VARIED = ("power=0.7:1.1", "loss=0.8x:1.2x", "leaks[1]=0.03", "leaks=0.5x:2x", "walls.holes=1:3")
FAULTS = ("delay=0:2", "noise.T=1%:5%", "bias=-1:1", "drop=0.5", "gain=0.5x:1x", "lag=0:3")
FAULTS += ("rate=0.1:1", "stuck=10%", "action_delay=1", "action_noise.action[0]=0.1")
WHERE = ("abs(T)<=10", "T-setpoint>=1", "2*obs[1]+1<=20")


def play(**scenario) -> None:
    """What was accepted must also work."""
    stalwart.evaluate(furnace.proportional, 1, env=furnace.Furnace, processes=0, **scenario)


def limits(rng: random.Random, _: Path) -> None:
    if rng.random() < 0.15:
        names = typed("heat,set point", rng, LIMIT_WORDS)
        play(limits=f"{names.split(',')[0]}<=1", names=names)
    else:
        play(limits=typed(rng.choice(LIMITS), rng, LIMIT_WORDS))


def conditions(rng: random.Random, _: Path) -> None:
    key, texts = rng.choice([("vary", VARIED), ("faults", FAULTS)])
    play(**{key: sizes_of(key, [typed(rng.choice(texts), rng, SIZE_WORDS)])})


@functools.cache
def pole() -> Plant:
    victim = as_policy_victim(STORED / "format-1/rainbow", None, False)
    return Plant(victim.factory, victim.task.actions, None)


def regions(rng: random.Random, _: Path) -> None:
    if rng.random() < 0.4:
        box = start_box(typed("-0.05:0.05,0,-1e-2:0.1;1", rng, SIZE_WORDS), pole())
        assert (box.low <= box.high).all()
        return
    texts = [rng.choice(WHERE), "action+0.1*T<=3"]
    texts[index] = typed(texts[index := rng.randrange(2)], rng, LIMIT_WORDS)
    stalwart.verify(furnace.network(), texts[1], where=texts[0], seconds=0.05)
