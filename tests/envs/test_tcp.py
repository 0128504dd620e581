import copy
import json
import pickle
import re
import signal
import socket
import threading
import time
from contextlib import ExitStack, closing
from functools import partial

import pytest

import stalwart
from stalwart.auditing.audit.failures import FailureFinder
from stalwart.envs.copies import can_coexist, most_copies
from stalwart.envs.factory import EnvFactory
from stalwart.envs.group import EnvGroup, Plan
from stalwart.envs.tcp import counting
from stalwart.envs.tcp.connection import Connection
from stalwart.errors import EnvError, InputError
from stalwart.evaluation.player import Player
from stalwart.evaluation.sampler import Sampler
from stalwart.scenarios.scenario import Case, Scenario
from stalwart.storage.checkpoints import load_checkpoint
from stalwart.training.records import Ledger
from tests.support import runs
from tests.support.simulators import (
    LENGTH,
    ONE_AT_A_TIME,
    ONLY_ONCE,
    Cart,
    Simulator,
    compile_example,
    line_of,
    running,
)
from tests.support.strangers import as_someone_else

SMALL = {"preset": "none", "hidden": [8], "eval.episodes": 2, "eval.every": 1_024}


@pytest.fixture(scope="module", autouse=True)
def _patient():
    """So that a busy machine is not taken for a limit on connections."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(counting, "_LEAST_PATIENCE", 10)
        patch.setattr("stalwart.envs.tcp.connection._SECONDS_FOR_A_TURN", 10)
        yield


@pytest.fixture
def serve(monkeypatch):
    def start(kind="many", most=1, **options):
        if kind in ("backlog", "once"):  # Only waiting shows their limit.
            monkeypatch.setattr(counting, "_LEAST_PATIENCE", 0.01 if most == 1 else 2)
        return stack.enter_context(Simulator(kind, most, **options))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return compile_example(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run, and its simulator."""
    with Simulator() as simulator:
        out = tmp_path_factory.mktemp("trained") / "run"
        yield runs.train(out, env=simulator.address), simulator


def home(observation):
    return [max(-0.1, min(-float(observation[0]), 0.1))]


def test_episodes_and_limits_are_those_of_the_plant_played_directly(serve):
    expected, farthest = [], 0
    for seed in (5, 6):
        cart = Cart()
        answer, total = cart.answer({"op": "reset", "seed": seed}), 0
        for _ in range(LENGTH):
            answer = cart.answer({"op": "step", "action": home(answer["observation"])})
            total, farthest = total + answer["reward"], max(farthest, abs(cart.x))
        expected.append(total)
    limits = ["info.distance<=0.01", "abs(x)<=2"]
    result = stalwart.evaluate(home, env=serve().address, episodes=2, seed=5, limits=limits)
    assert result.returns == pytest.approx(expected, abs=1e-5)
    assert [each.violations for each in result.limits] == [2, 0]
    assert result.limits[0].worst == farthest


@pytest.mark.parametrize(("host", "typed"), [("127.0.0.1", "localhost"), ("::1", "[::1]")])
def test_a_host_is_a_name_or_an_ipv6_address(serve, host, typed):
    try:
        port = serve(host=host).place[1]
    except OSError:
        pytest.skip("This machine has no IPv6.")
    assert stalwart.evaluate(home, env=f"tcp://{typed}:{port}", episodes=1).lengths == [LENGTH]


@pytest.mark.parametrize("most", [1, 3])
@pytest.mark.parametrize("kind", ONE_AT_A_TIME)
def test_connections_are_counted(serve, kind, most):
    factory = EnvFactory.of(serve(kind, most, pause=0.05).address)
    assert most_copies(factory, 8) == most
    assert not can_coexist(factory)
    with ExitStack() as stack:
        for _ in range(most):
            stack.enter_context(closing(factory())).reset(seed=0)
        with pytest.raises(EnvError, match=f"takes only {most} connection"):
            factory()


def test_connections_that_drive_one_plant_count_as_one(serve):
    cart = Cart()
    factory = EnvFactory.of(serve(plant=lambda: cart).address)
    assert most_copies(factory, 8) == 1
    assert "drive one plant" in factory.simulators.scarcity
    assert can_coexist(EnvFactory.of(serve().address))


def test_a_stated_number_of_connections_is_not_tested(serve):
    simulator = serve("evicts")
    stalwart.check(f"{simulator.address}?connections=1")
    assert simulator.accepted == 1


def test_every_way_of_taking_one_connection_gives_the_run_of_one_copy(serve, tmp_path):
    def train(simulator, **settings):
        options = {"steps": 2_048, "out": tmp_path / simulator.kind, "progress": False}
        return stalwart.train("ppo", simulator.address, config=SMALL | settings, **options).path

    expected = train(serve(), envs=1, rollout=1_024)
    for kind in (*ONE_AT_A_TIME, *ONLY_ONCE):
        run = train(simulator := serve(kind, pause=0.1))
        assert simulator.is_left()
        for name, column in (("monitor.csv", "r"), ("evals.csv", "return_mean")):
            assert runs.column(run / name, column) == runs.column(expected / name, column), kind


@pytest.mark.parametrize("kind", ONLY_ONCE)
def test_a_simulator_that_ends_with_its_connection_lasts_a_whole_call(serve, trained, kind):
    policy, threat = trained[0].path, stalwart.Threat(0.1)
    for call in (
        stalwart.check,
        lambda env: stalwart.evaluate(policy, env=env, episodes=2, limits=["x<=9"]),
        lambda env: stalwart.attack(policy, threat, "random", env=env, episodes=2),
        lambda env: stalwart.compare(policy, "random", env=env, episodes=2),
    ):
        call((simulator := serve(kind)).address)
        assert simulator.is_left()


def test_a_connection_that_waited_for_its_turn_is_closed_only_after_its_answer(serve):
    """Writing to a closed socket would end a simple simulator."""
    simulator, ends = serve("backlog"), []

    def note_end(connection, request, _):
        if request["op"] == "spaces":
            state = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
            ends.append(state != b"\x01")  # Linux's number for an established connection.

    if not hasattr(socket, "TCP_INFO"):
        pytest.skip("This system does not tell a connection's state.")
    simulator.spoil = note_end
    stalwart.check(simulator.address)
    assert ends == [False, False]


def test_seeds_take_turns_on_one_connection(serve, tmp_path):
    options = {"steps": 1_024, "config": SMALL, "progress": False}
    both = stalwart.train_seeds("ppo", serve(ONLY_ONCE[1]).address, 2, out=tmp_path, **options)
    alone = stalwart.train("ppo", serve("closes").address, seed=1, out=tmp_path / "1", **options)
    assert [run.seed for run in both.runs] == [0, 1]
    assert both.runs[1].return_mean == alone.return_mean != both.runs[0].return_mean


def test_a_cluster_is_refused_where_connections_are_few(serve, cli):
    address, cluster = serve("closes").address, serve("absent").address.removeprefix("tcp://")
    for words in (["a3c", address], ["ppo", address, "--seeds", "2"]):
        result = cli.here("train", *words, "--ray", cluster)
        assert (result.status, "1 connection at a time. Leave out --ray" in result.err) == (2, True)


def test_a_simulator_that_takes_no_second_connection_is_told_to(serve):
    factory = EnvFactory.of(f"{serve(ONLY_ONCE[1]).address}?timeout=0.5")
    factory().close()
    with pytest.raises(EnvError, match="ends with its first connection, have it accept another"):
        factory()


def test_a_bad_answer_while_connections_are_counted_is_not_taken_for_a_limit(serve):
    simulator = serve()
    simulator.spoil = lambda *_: b"{\n" if simulator.ops["reset"] == 5 else None
    with pytest.raises(EnvError, match="bad answer to reset"):
        most_copies(EnvFactory.of(simulator.address), 8)


def test_more_copies_than_connections_are_refused_before_anything_is_written(serve, tmp_path):
    with pytest.raises(InputError, match=r"4 copies .* only 1 connection .* leaves out envs"):
        runs.train(tmp_path / "run", env=serve("closes").address)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kinds", [("evicts", "refuses"), ("many", "many")], ids=["few", "many"])
def test_copies_spread_over_addresses(serve, trained, tmp_path, kinds):
    simulators = [serve(kind, 2) for kind in kinds]
    env = ",".join(each.address for each in simulators)
    run = runs.train(tmp_path / "run", env=env, config={"processes": 3})
    assert all(each.ops["step"] >= 100 for each in simulators)
    returns = (runs.column(each.path / "monitor.csv", "r") for each in (run, trained[0]))
    assert next(returns) == next(returns)


def test_every_copy_is_sent_its_action_before_any_answer_is_awaited(serve, trained):
    """Each answer is held until two steps have been asked for."""
    simulator, both = serve(), threading.Barrier(2)
    factory, faults = EnvFactory.of(f"{simulator.address}?connections=2"), {"lag": 2, "gain": 0.5}
    alone = stalwart.evaluate(
        trained[0].policy, env=f"{simulator.address}?connections=1", episodes=2, faults=faults
    )

    def hold(_, request, __):
        if request["op"] == "step":
            both.wait(10)

    most_copies(factory, 2)
    simulator.spoil = hold
    scenario = Scenario.of(factory, faults=faults)
    with closing(Player(scenario)) as player:
        assert player.play(trained[0].policy, [Case(0), Case(1)]).returns == alone.returns
    with closing(EnvGroup(Plan(factory, trained[0].policy.task, 2, 0), range(2))) as group:
        group.start()
        assert [len(group.step()) for _ in range(LENGTH)][-1] == 2


def test_a3c_s_workers_take_an_address_each_and_make_way_for_evaluation(serve, tmp_path):
    simulators = [serve(kind, plant=partial(Cart, True)) for kind in ONLY_ONCE]
    env, config = ",".join(each.address for each in simulators), SMALL | {"eval.every": 200}
    run = stalwart.train("a3c", env, steps=600, out=tmp_path / "run", config=config, progress=False)
    assert runs.column(run.path / "evals.csv", "steps") == [200, 400, 600]
    assert "workers: 2\n" in (run.path / "config.yaml").read_text()
    assert "Another takes its place" not in (run.path / "workers.log").read_text()
    assert all(each.ops["step"] and each.is_left() for each in simulators)


def test_ctrl_c_ends_a3c_s_wait_for_a_simulator_that_hangs(serve, tmp_path):
    simulator, out = serve(ONLY_ONCE[1], plant=partial(Cart, True)), tmp_path / "run"

    def hang(*_):
        if simulator.ops["step"] == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return b""
        return None

    simulator.spoil, env = hang, f"{simulator.address}?timeout=1e5"
    with pytest.raises(stalwart.Interrupted):
        stalwart.train("a3c", env, steps=600, out=out, config=SMALL, progress=False)
    assert Ledger.of(load_checkpoint(out / "checkpoint")).steps <= 100
    assert simulator.is_left()


@pytest.mark.parametrize("stage", ["trying", "searching"])
def test_an_audit_does_not_blame_the_policy_for_a_simulator_that_fails(
    serve, tmp_path, monkeypatch, stage
):
    simulator, method = (
        serve("closes"),
        {"trying": (Sampler, "play_each"), "searching": (FailureFinder, "_play")}[stage],
    )
    original = getattr(*method)

    def hang_up_once(link, *_):
        simulator.spoil = None
        return hang_up(link, None)

    def failing(*args):
        monkeypatch.setattr(*method, original)
        simulator.spoil = hang_up_once
        return original(*args)

    monkeypatch.setattr(*method, failing)
    options = {"episodes": 2, "budget": 0.01, "eps": [0.1], "out": tmp_path / "audit.html"}
    with pytest.raises(EnvError, match="closed the connection before it answered reset"):
        stalwart.audit(home, env=simulator.address, limits=["x<=9"], progress=False, **options)


def test_an_audit_on_one_connection_says_what_it_leaves_out(serve, tmp_path):
    options = {"episodes": 2, "budget": 0.01, "eps": [0.1], "out": tmp_path / "audit.html"}
    env, limits = serve(ONLY_ONCE[1]).address, ["info.distance<=2"]
    audit = stalwart.audit(home, env=env, limits=limits, progress=False, **options)
    assert audit.policies[0].verdicts[0].verdict == "held"
    for text in (str(audit), audit.page.read_text()):
        assert "lookahead and beam attacks are left out. They need to copy the env" in text
        assert "It needs several copies of the environment, but the simulator takes only 1" in text


def test_what_no_message_can_do_is_refused(serve):
    address = serve().address
    with pytest.raises(InputError, match="no message sets a parameter"):
        stalwart.evaluate(home, env=address, vary={"mass": 2})
    with pytest.raises(InputError, match=r"env\.mass cannot reach"):
        stalwart.check(address, {"env.mass": 2})
    with pytest.raises(InputError, match="state is inside the simulator"):
        stalwart.attack(home, stalwart.Threat(0.1), "lookahead", env=address)
    with pytest.raises(InputError, match="no message gives a picture"):
        stalwart.record(home, "never.gif", env=address)
    with closing(EnvFactory.of(address)()) as env:
        for duplicate in (copy.copy, copy.deepcopy, pickle.dumps):
            with pytest.raises(TypeError, match="state is inside the simulator"):
                duplicate(env)


def test_a_stranger_s_run_connects_nowhere_without_trust(trained, tmp_path, cli):
    (run, simulator), policy = trained, trained[0].path / "policy.safetensors"
    before = simulator.accepted
    with as_someone_else(tmp_path):
        for words in (
            ["eval", run.path],
            ["eval", policy],
            ["attack", run.path, "--eps", "0.1"],
            ["audit", run.path],
            ["compare", run.path, "random"],
            ["record", run.path, "out.gif"],
            ["resume", run.path, "--steps", "400"],
        ):
            result = cli.here(*words)
            assert (result.status, "--trust" in result.err) == (2, True), (words, result.err)
        assert cli.here("export", run.path, "out.c").status == 0
        assert simulator.accepted == before
        for permission in (["--trust"], ["--env", simulator.address]):
            assert cli.here("eval", policy, "--episodes", "1", *permission).status == 0


def test_an_absent_simulator_is_bad_input(serve, cli, tmp_path):
    address = serve("absent").address
    result = cli.here("train", "ppo", f"{address}?timeout=0.1", "--out", "run")
    assert result.status == 2
    assert f"No simulator answers at {address}" in result.err
    assert not (tmp_path / "run").exists()


def test_simulators_with_other_spaces_are_refused(serve):
    other = serve(plant=partial(Cart, True)).address
    with pytest.raises(InputError, match=rf"{other} answered spaces with Discrete\(3\)"):
        stalwart.check(f"{serve().address},{other}")


def drip(connection, _):
    while True:
        connection.sendall(b'{"')
        time.sleep(0.02)


def flood(connection, _):
    while True:
        connection.sendall(b"1" * 2**16)


def hang_up(connection, _):
    connection.shutdown(socket.SHUT_RDWR)
    return b""


FAULTS = {
    "hangs": (lambda *_: b"", "did not answer OP within 1 second"),
    "drips": (drip, "did not answer OP within 1 second. It sent no newline"),
    "floods": (flood, "bad answer to OP: it is longer than 1,048,576 bytes"),
    "hangs up": (hang_up, "closed the connection before it answered OP"),
    "garbles": (lambda *_: b"\x1b[2J{\n", r"bad answer to OP: it is not JSON .* sent: \?\[2J\{$"),
    "complains": (lambda *_: b'{"error": "no licence"}\n', "bad answer to OP: .*no licence"),
    "adds a line": (lambda _, answer: line_of(answer) * 2, "not asked for, .*OP"),
}


@pytest.mark.parametrize("op", ["spaces", "reset", "step"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_told_with_the_address_and_the_message(serve, cli, fault, op):
    simulator, (spoil, cause) = serve(), FAULTS[fault]
    simulator.spoil = lambda link, asked, answer: spoil(link, answer) if asked["op"] == op else None
    is_waited_for = "within" in cause or (fault, op) == ("hangs up", "spaces")
    result = cli.here("check", simulator.address + "?timeout=1" * is_waited_for)
    assert result.status == (2 if op == "spaces" else 1)
    assert re.search(f"at {simulator.address} .*{cause.replace('OP', op)}", result.err)
    assert "Traceback" not in result.err
    assert simulator.ops[op] == 1 or (fault, op) == ("hangs up", "spaces")  # So one wait at most.


def test_a_line_that_comes_between_messages_is_not_taken_for_an_answer(serve):
    simulator = serve()
    with closing(EnvFactory.of(simulator.address)()) as env:
        env.reset(seed=0)
        simulator.open[0].sendall(b"solver warning\n")
        assert env._connection._selector.select(10)
        with pytest.raises(EnvError, match="after its answer to reset: solver warning"):
            env.step([0])


def test_the_answer_to_an_interrupted_message_is_not_taken_for_the_next(serve, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with closing(EnvFactory.of(serve().address)()) as env:
        env.reset(seed=0)
        with monkeypatch.context() as patch:
            patch.setattr(Connection, "_read_line", interrupt)
            with pytest.raises(KeyboardInterrupt):
                env.step([0])
        with pytest.raises(EnvError, match="interrupted before it answered step"):
            env.reset(seed=1)


def test_an_answer_may_come_in_pieces_among_blank_lines(serve):
    def in_pieces(connection, _, answer):
        for byte in b"\r\n" + json.dumps(answer).encode():
            connection.sendall(bytes([byte]))
        return b"\r\n\n"

    plain, odd = serve(), serve()
    odd.spoil = in_pieces
    first, second = (stalwart.evaluate(home, env=s.address, episodes=1) for s in (plain, odd))
    assert first.returns == second.returns


@pytest.mark.parametrize("steps", [85, 125], ids=["in evaluation", "in training"])
def test_a_run_is_saved_at_a_nan_and_resumes_exactly(serve, trained, tmp_path, steps):
    simulator = serve()

    def spoil_later(row):
        if row["steps"] == 40:
            at = simulator.ops["step"] + steps - 40
            simulator.spoil = lambda _, __, answer: (
                line_of(answer | {"reward": float("nan")}) if simulator.ops["step"] >= at else None
            )

    with pytest.raises(EnvError, match="reward should be a finite number, but it is NaN"):
        runs.train(tmp_path / "run", env=simulator.address, callback=spoil_later)
    assert load_checkpoint(tmp_path / "run/checkpoint") is not None
    simulator.spoil = None
    run = stalwart.resume(tmp_path / "run", progress=False)
    assert runs.column(run.path / "evals.csv", "steps") == [80, 160, 200]
    for name, column in (("monitor.csv", "r"), ("evals.csv", "return_mean")):
        assert runs.column(run.path / name, column) == runs.column(trained[0].path / name, column)


def test_sac_resumes_exactly_after_the_simulator_in_c_is_killed(example, tmp_path, monkeypatch):
    monkeypatch.setattr(counting, "_LEAST_PATIENCE", 0.01)
    config = SMALL | {"warmup": 100, "batch": 16, "eval.every": 320, "log.every": 80}
    train = partial(stalwart.train, "sac", steps=640, config=config, progress=False)
    with running(example, "--one") as (process, address):
        expected = train(address, out=tmp_path / "whole")

        def kill(row):
            if row["steps"] == 480:
                process.kill()
                process.wait()

        with pytest.raises(
            EnvError, match=f"{address} closed the connection .* step.\n.* step 488"
        ):
            train(address, out=tmp_path / "broken", callback=kill)
    # The last regular checkpoint was at 448. One round had been played ahead.
    assert Ledger.of(load_checkpoint(tmp_path / "broken/checkpoint")).steps == 488
    with running(example, "--port", address.rpartition(":")[2]):
        run = stalwart.resume(tmp_path / "broken", progress=False)
    runs.assert_same_run(run.path, expected.path)


def test_ppo_learns_the_simulator_in_c(example, tmp_path):
    with running(example) as (_, address):
        assert stalwart.check(address).problems == []
        idle = stalwart.evaluate(lambda _: [0.0], env=address).return_mean
        options = {"config": {"eval.every": 0}, "out": tmp_path / "run", "progress": False}
        run = stalwart.train("ppo", address, steps=20_000, **options)
    assert run.return_mean > idle / 2


def test_a_study_stops_when_its_simulator_hangs_up_and_goes_on_when_it_is_back(tmp_path):
    config = SMALL | {"envs": 1, "rollout": 32, "batch": 32}
    with Simulator() as simulator:
        address, search = f"{simulator.address}?connections=1", {"lr": [1e-3, 1e-2]}
        options = {"trials": 1, "seeds": 1, "steps": 64, "out": tmp_path, "progress": False}
        tune = partial(stalwart.tune, "ppo", address, config=config, search=search, **options)

        def hang_up_in_a_trial(connection, request, answer):
            if request["op"] == "step" and (tmp_path / "trials").exists():
                connection.shutdown(socket.SHUT_RDWR)

        simulator.spoil = hang_up_in_a_trial
        with pytest.raises(stalwart.RunError, match=r"answered step\.\nThe study is saved"):
            tune()
        simulator.spoil = None
        assert [trial.state for trial in tune().trials] == ["complete"]


def test_a_bad_answer_fails_only_its_trial(tmp_path):
    config = SMALL | {"envs": 1, "rollout": 32, "batch": 32}
    with Simulator() as simulator:
        address, search = f"{simulator.address}?connections=1", {"lr": [1e-3, 1e-2]}
        options = {"trials": 2, "seeds": 1, "steps": 64, "out": tmp_path, "progress": False}

        def garble_once_in_a_trial(connection, request, answer):
            if request["op"] == "step" and (tmp_path / "trials").exists():
                simulator.spoil = None
                return line_of(answer | {"reward": float("nan")})
            return None

        simulator.spoil = garble_once_in_a_trial
        tuned = stalwart.tune("ppo", address, config=config, search=search, **options)
    assert [trial.state for trial in tuned.trials] == ["failed", "complete"]
