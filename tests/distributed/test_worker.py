"""Real workers, each in a thread of this process, which saves them importing JAX."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import jax
import msgpack
import numpy as np
import pytest
import zmq
from gymnasium.spaces import Box, Discrete

import stalwart
from stalwart.distributed import wire
from stalwart.distributed.keys import RunKeys
from stalwart.distributed.worker import needs_trust
from tests.support import learners, probes, runs
from tests.support.envs import Counter, Strict


def train(folder, env, steps, config):
    address = learners.free_address()
    key = folder / "worker.key"

    def script():
        return stalwart.work(address, key, env=env)

    shared = {"workers": 0, "listen": address, "eval.every": 0, "eval.episodes": 1, "device": "cpu"}
    with learners.beside_learner(folder, script) as sent:
        run = stalwart.train("a3c", env, steps=steps, out=folder, config=shared | config)
    assert run.updates == sent.result()
    return run


SMALL = {"hidden": [16], "envs": 16, "rollout": 4, "lr": 0.01, "lr_decay": 1.0}


def test_it_learns_values_and_discrete_and_continuous_actions(tmp_path):
    probe, states = probes.MixedProbe(), np.eye(5, dtype=np.float32)
    config = SMALL | {"gamma": probes.GAMMA}
    policy = train(tmp_path, probes.on("host", probes.MixedProbe), 9_600, config).policy
    values = [probes.value(policy, state) for state in states[:3]]
    assert values == pytest.approx([1, 2, 0.5], abs=0.12)
    for state, wants_high in ((probes.WANTS_LOW, False), (probes.WANTS_HIGH, True)):
        assert probe.score(policy.act(states[state]), wants_high) > 0.95


def test_memory_carries_a_cue_across_rollouts_under_a_mask(tmp_path):
    config = SMALL | {"recurrent": True, "memory": 8, "gamma": 0.9}
    env = probes.on("host", probes.Recall)
    run = train(tmp_path, env, 6_400, config)
    assert min(runs.column(tmp_path / "monitor.csv", "r")) >= 0
    assert stalwart.evaluate(run.policy, 20, env=env).returns == [1] * 20


def test_a_worker_never_opens_the_policy_that_the_run_started_from(tmp_path):
    env, folder, address = (
        probes.on("host", probes.Probe),
        tmp_path / "run",
        learners.free_address(),
    )
    first = train(tmp_path / "first", env, 64, SMALL).path
    config = SMALL | {"init": str(first), "workers": 0, "listen": address, "device": "cpu"}

    def script():
        shutil.rmtree(first)
        return stalwart.work(address, folder / "worker.key", env=env)

    with learners.beside_learner(folder, script) as sent:
        stalwart.train("a3c", env, steps=128, out=folder, config=config | {"eval.every": 0})
    assert sent.result() == 2


def test_it_runs_on_colour_pictures_with_a_memory(tmp_path):
    def env():
        return Strict(Box(0, 255, (8, 8, 3), np.uint8), Discrete(3))

    config = {"recurrent": True, "memory": 256, "hidden": [], "normalize.rewards": False}
    run = train(tmp_path, env, 60, config)
    assert (run.episodes, len(run.policy.network.encoders)) == (12, 1)
    # Large enough that other agents' optimisers would keep its arrays apart.
    assert sum(leaf.size for leaf in jax.tree.leaves(run.policy.network)) > 250_000


def test_a_worker_is_turned_away_or_reconnects_or_gives_up(tmp_path):
    address, folder = learners.free_address(), tmp_path / "run"
    config = learners.TINY | {"workers": 0, "listen": address, "log.every": 10 * learners.STRIDE}
    RunKeys.kept_in(tmp_path)

    def work(key=tmp_path / "copied.key", **options):
        return stalwart.work(address, key, **options)

    def wider(length):
        return gymnasium.wrappers.FrameStackObservation(Counter(length), 2)

    def script():
        shutil.copy(folder / "worker.key", tmp_path / "copied.key")
        for options, cause in (
            ({"key": tmp_path / "worker.key"}, "does not accept this key"),
            ({}, "add --trust"),
            ({"env": wider}, "other spaces"),
        ):
            with pytest.raises(stalwart.InputError, match=cause):
                work(**options)
        return pool.submit(work, trust=True)

    with ThreadPoolExecutor(1) as pool:
        with learners.beside_learner(folder, script) as started:
            stop = runs.stop_at(100)
            stalwart.train("a3c", runs.COUNTER, steps=200, out=folder, config=config, callback=stop)
        assert stalwart.resume(folder).steps == 200
        assert 40 <= started.result().result() <= 41
    learners.assert_exact_count(folder, 200)
    with pytest.raises(stalwart.RunError, match=r"has not answered for 0\.2 seconds"):
        work(patience=0.2)


def test_a_learner_of_another_version_is_named(tmp_path):
    keys, address = RunKeys.kept_in(tmp_path), learners.free_address()
    with zmq.Context() as context, context.socket(zmq.ROUTER) as router, ThreadPoolExecutor(1) as p:
        router.curve_server, router.curve_secretkey, router.rcvtimeo = True, keys[0], 60_000
        router.bind(address)
        worker = p.submit(stalwart.work, address, tmp_path / "worker.key")
        router.send_multipart([router.recv_multipart()[0], msgpack.packb({"protocol": 9})])
        with pytest.raises(stalwart.InputError, match="protocol version 9, not 1"):
            worker.result()


@pytest.mark.parametrize(
    ("agent", "env", "settings"),
    [
        ("CODE:Agent", "CartPole-v1", {}),
        ("a3c", "CODE:Env", {}),
        ("a3c", "CartPole-v1", {"network": "CODE:make"}),
        ("a3c", "CartPole-v1", {"wrappers": "CODE:Wrapper"}),
        ("a3c", "Hopper-v5", {"env": {"xml_file": "CODE"}}),
    ],
)
def test_a_job_that_names_code_needs_trust_and_asking_runs_none(tmp_path, agent, env, settings):
    code = tmp_path / "code.py"
    code.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    job = wire.Job(agent=agent, environment=env, settings=settings, spaces="", number=0)
    assert needs_trust(job.model_validate_json(job.model_dump_json().replace("CODE", str(code))))
    assert not (tmp_path / "ran").exists()
    assert not needs_trust(
        job.model_copy(update={"agent": "a3c", "environment": "CartPole-v1", "settings": {}})
    )
