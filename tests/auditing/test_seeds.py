import re
from pathlib import Path

import pytest

import stalwart
from stalwart.statistics import rate_bound
from tests.support.levers import LONG, half, write_run, write_seeds

QUICKLY = {"episodes": 4, "budget": 0.001, "processes": 0}


@pytest.fixture(autouse=True)
def _seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_seeds(Path("ppo"), [1, 3, 5])


def test_eval_gives_each_run_and_the_interval_that_compare_gives(cli):
    words = "--episodes", 4, "--limit", "return>=2"
    found = cli.here("eval", "ppo", *words, "--json").json
    alone = cli.here("eval", "ppo/seed-1", *words, "--json").json
    assert found["runs"][1] == {"run": str(Path("ppo/seed-1")), **alone}
    [row] = stalwart.compare("ppo", episodes=4).rows
    assert (found["iqm"], tuple(found["ci95"])) == (3.5, row.ci95)
    assert found["limits"] == [{"limit": "return>=2", "runs": 1, "rate_bound": rate_bound(2, 4)}]
    text = cli.here("eval", "ppo", *words).out
    assert "over 3 runs, on the same episodes: 3.50 (95% interval" in text
    assert "crossed by 1 of 3 runs" in text


def test_attack_sums_up_each_attack_and_each_runs_worst(cli):
    threat = stalwart.Threat(0.125)
    found = stalwart.attack("ppo", threat, iter(["random", "pgd"]), **QUICKLY)
    alone = stalwart.attack("ppo/seed-2", threat, ["random", "pgd"], **QUICKLY)
    assert found.runs[str(Path("ppo/seed-2"))] == alone
    assert list(found.returns) == ["natural", "random", "pgd", "worst"]
    assert found.returns["natural"].value == 3.5
    assert found.iqm == pytest.approx(sum(run.worst for run in found.runs.values()) / 3)
    assert found.ci95[0] < found.iqm < 3.5
    text = cli.here("attack", "ppo", "--eps", 0.1, "--attack", "random", "--episodes", 2).out
    assert (text.count("Mean return over 2 episodes"), text.count("  worst: ")) == (3, 1)


def test_audit_assesses_each_run_and_measures_others_against_them_all():
    found = stalwart.audit(["ppo", half], 0.125, threshold=3.2, out="audit.html", **QUICKLY)
    runs = [f"ppo/seed-{seed}" for seed in range(3)]
    assert [each.label for each in found.policies] == [*runs, "half"]
    seeds, controller = found.experiments
    assert (seeds.runs, seeds.iqm.value, seeds.held, seeds.difference) == (runs, 3.5, 2, None)
    assert (controller.difference.value, found.differences) == (1, [])
    for text in str(found), Path("audit.html").read_text(encoding="utf-8"):
        assert "Over the 3 runs of ppo, the interquartile mean return is 3.50 (95%" in text
        assert "The return of half less that of ppo is 1.00 (95% interval -3.97 to 5.97), w" in text


@pytest.mark.parametrize(
    "command",
    [
        "eval ppo --trace out.csv",
        "eval ppo --save-episodes out",
        "attack ppo --eps 0.1 --trace out.csv",
        "certify ppo --eps 0.1",
        "verify ppo --limit action[0]<=1 --where obs[0]<=1",
        "record ppo out.gif",
        "watch ppo",
        "landscape ppo",
        "train ppo Pendulum-v1 init=ppo --out out",
    ],
)
def test_what_needs_one_run_says_to_name_one(cli, command):
    result = cli.here(*command.split())
    assert result.status == 2
    assert re.search(r"Name one, such as .*ppo.seed-0", result.err)
    assert list(Path().glob("out*")) == []


def test_runs_of_different_environments_are_not_taken_for_seeds():
    write_run(Path("ppo/seed-3"), 1, 3, LONG)
    with pytest.raises(stalwart.InputError, match="not seeds of one experiment"):
        stalwart.evaluate("ppo")


@pytest.mark.parametrize("command", ["eval ppo", "attack ppo --eps 0.1", "audit ppo"])
def test_the_same_run_twice_is_not_taken_for_two_seeds(cli, command):
    write_run(Path("ppo/seed-3"), 3, seed=1)
    result = cli.here(*command.split())
    assert result.status == 2
    assert re.search(r"seed-1 and .*seed-3 hold the same policy, from the seed 1", result.err)
