import csv

import numpy as np
import pytest

import stalwart
from stalwart import InputError, Threat
from tests.support.furnace import Furnace, Integral, network, plain_loop


def table(path):
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows).T, strict=True))


def test_a_trace_has_every_step_of_a_plain_loop(tmp_path):
    out, limits = tmp_path / "new/trace.csv", ["T>=7", "action[0]<=2"]
    result = stalwart.evaluate(Integral, 300, seed=4, env=Furnace, limits=limits, trace=out)
    columns = {name: cells.astype(float) for name, cells in table(out).items()}
    assert len(columns["step"]) == sum(result.lengths)
    for name, limit in zip(limits, result.limits, strict=True):
        crossing = columns["seed"][columns[f"margin {name}"] < 0]
        assert len(set(crossing)) == limit.violations > 0
    start, steps = plain_loop(Furnace(), Integral(), 303)
    observations, actions, rewards, _ = map(np.array, zip(*steps, strict=True))
    last = {name: cells[columns["seed"] == 303].tolist() for name, cells in columns.items()}
    assert last["true.T"] == last["seen.T"] == [start[0], *observations[:-1, 0]]
    assert last["next.T"] == observations[:, 0].tolist()
    assert last["action[0]"] == last["applied.action[0]"] == actions[:, 0].tolist()
    assert (last["reward"], last["step"]) == (rewards.tolist(), list(range(20)))


def test_an_attacks_trace_shows_what_the_policy_saw_and_what_faults_did(tmp_path):
    options = {"faults": {"bias.T": 1, "gain": 0.5}, "episodes": 2, "trace": tmp_path / "t.csv"}
    result = stalwart.attack(network(), Threat(0.25), "pgd", limits="T>=8", **options)
    columns = table(tmp_path / "t.csv")
    is_attacked = columns.pop("attack") == "pgd"
    columns = {name: cells.astype(float) for name, cells in columns.items()}
    errors = columns["seen.T"] - columns["true.T"] - 1
    assert abs(errors) == pytest.approx(0.25 * is_attacked, abs=1e-5)
    assert columns["applied.action[0]"] == pytest.approx(columns["action[0]"] / 2)
    assert columns["margin T>=8"].min() == result.limits[0].worst - 8


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    names = ["=cmd|' /C calc'!A0", '@x,"y"\n=1']
    limit = f"{names[0]}<=9"
    stalwart.evaluate(Integral, 1, env=Furnace, names=names, limits=limit, trace=tmp_path / "t.csv")
    header = list(table(tmp_path / "t.csv"))
    assert header[2:4] == [f"true.{names[0]}", 'true.@x,"y" =1']
    assert all(name[0].isalpha() for name in header)


def test_a_trace_replaces_only_a_trace(tmp_path):
    def write(name):
        stalwart.evaluate(Integral, 1, env=Furnace, trace=tmp_path / name)

    write("trace.csv")
    write("trace.csv")
    (tmp_path / "data.csv").write_text("time,T\n")
    for name, message in (("data.csv", "is not a trace"), ("trace.txt", "is a .csv file")):
        with pytest.raises(InputError, match=message):
            write(name)
    assert (tmp_path / "data.csv").read_text() == "time,T\n"
