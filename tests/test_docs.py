import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import typer

from stalwart.agents.registry import AGENTS
from stalwart.cli import app
from stalwart.experiment.request import settings_from
from stalwart.experiment.settings import Layers

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A later option overrides an earlier one.
BRIEFLY = {
    "train": "--steps 64 envs=2 rollout=16 batch=32 hidden=8 max_episode_steps=8 eval.episodes=1 "
    "eval.every=32 processes=0",
    **dict.fromkeys(("attack", "certify", "audit"), "--episodes 1 --budget 0.001"),
    **dict.fromkeys(("eval", "record"), "--episodes 1"),
}


def blocks(page, language):
    return re.findall(rf"```({language})\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["stalwart"]]


def test_the_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_settings.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "words",
    [words for page in PAGES for _, block in blocks(page, "sh") for words in commands(block)],
    ids=" ".join,
)
def test_a_command_has_options_and_settings_that_exist(words):
    name, *arguments = (word.replace("$agent", "ppo") for word in words)
    given = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    if name == "train":
        ours = [setting for setting in given["settings"] or () if "_config:" not in setting]
        agent, env = given["agent"], given["env"]
        Layers.of(AGENTS[agent], None, settings_from(None, agent, env, ours)).resolve()


@pytest.mark.parametrize(
    "page", ["../README.md", "tutorial.md", "runs.md", "deploying.md", "inspecting.md"]
)
def test_a_page_runs_from_top_to_bottom(cli, tmp_path, monkeypatch, page):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tanks", raising=False)
    shutil.copy(ROOT / "examples/tanks.py", tmp_path)
    if page in ("deploying.md", "inspecting.md"):
        shutil.copytree(ROOT / "tests/stored/format-1/rainbow", "runs/pole")
    for language, block in blocks(ROOT / "docs" / page, "sh|python"):
        if language == "python":
            exec(block.replace("env=Tanks", "env=Tanks, episodes=1, budget=0.1"), {})
            continue
        for words in commands(block):
            # `watch` needs a screen, and an audit that must find its own range is slow.
            if words[0] != "watch" and (words[0] != "audit" or "--eps" in words):
                fewer = ["--seeds", "1"] * ("--seeds" in words)
                result = cli.here(*words, *BRIEFLY.get(words[0], "").split(), *fewer)
                assert result.status == 0, (words, result.err)


def test_the_robustness_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ROOT / "docs/robustness.md", "python")[0][1], {})
    assert float(capsys.readouterr().out) > 100
