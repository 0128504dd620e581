import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import typer

import stalwart
from stalwart.agents.registry import AGENTS
from stalwart.cli import app
from stalwart.experiment.request import settings_from
from stalwart.experiment.settings import Layers
from tests.support.c_programs import needs
from tests.support.simulators import running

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


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def commands(block):
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", "").splitlines())
    return [words[1:] for words in lines if words[:1] == ["stalwart"]]


def test_the_settings_page_is_current():
    script = runpy.run_path(str(ROOT / "docs/make_settings.py"))
    assert script["page"]() == script["PAGE"].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page))
    assert [link for link in links if not leads_somewhere(*link)] == []


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", prose(ROOT / "README.md"))
    assert set(linked) == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_table_of_commands_names_them_all():
    section = prose(ROOT / "docs/runs.md").split("## Commands")[1].split("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.MULTILINE))
    assert set(re.findall(r"`([a-z]+)", cells)) == set(typer.main.get_command(app).commands)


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


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Does what a page says, with small budgets. Returns what its other programs print."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tanks", raising=False)
    shutil.copy(ROOT / "examples/tanks.py", tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    stack, simulators = ExitStack(), []

    def run(line):
        # An address is always replaced by that of the simulator which the page has started.
        name, *words = shlex.split(
            re.sub(r"tcp://\S+", lambda _: simulators[0], line), comments=True
        )
        if name == "./ball_and_beam":
            simulators.append(stack.enter_context(running(name))[1])
        if name == "cc":
            return subprocess.check_output(line, shell=True, text=True)
        # `watch` needs a screen, and an audit that must find its own range is slow.
        if name == "stalwart" and words[0] != "watch" and (words[0] != "audit" or "--eps" in words):
            fewer = ["--seeds", "1"] * ("--seeds" in words)
            result = cli.here(*words, *BRIEFLY.get(words[0], "").split(), *fewer)
            assert result.status == 0, (words, result.err)
        return ""

    def follow(page):
        printed = ""
        for language, block in blocks(ROOT / "docs" / page, "sh|python|c"):
            if language == "python":
                exec(block.replace("env=Tanks", "env=Tanks, episodes=1, budget=0.1"), {})
            elif language == "c":
                Path("main.c").write_text(block)
            else:
                printed += "".join(map(run, block.replace("\\\n", "").splitlines()))
        return printed

    with stack:
        yield follow


@pytest.mark.parametrize(
    "page",
    [
        *("../README.md", "runs.md", "inspecting.md"),
        *(pytest.param(page, marks=needs("cc")) for page in ("deploying.md", "simulators.md")),
    ],
)
def test_a_page_runs_from_top_to_bottom(follow, page):
    if page in ("deploying.md", "inspecting.md"):
        shutil.copytree(ROOT / "tests/stored/format-1/rainbow", "runs/pole")
    follow(page)


@needs("cc")
def test_the_tutorial_ends_with_the_audited_policy_in_c(follow):
    self_test, controller = follow("tutorial.md").splitlines()
    flow, *_, sha256 = controller.split()
    reading = {"levels": np.float32([1, 0.8]), "setpoint": np.float32([1])}
    assert self_test == "passed"
    assert float(flow) == pytest.approx(stalwart.load("runs/hardened").act(reading)[0], abs=1e-3)
    assert f"hardened</dt><dd>{sha256} " in Path("final.html").read_text(encoding="utf-8")


def test_the_robustness_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(blocks(ROOT / "docs/robustness.md", "python")[0][1], {})
    assert float(capsys.readouterr().out) > 100
