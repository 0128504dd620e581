"""The learner, against scripted workers on real sockets."""

import stat
from contextlib import suppress
from types import SimpleNamespace

import jax
import msgpack
import numpy as np
import pytest
import zmq

import stalwart
from stalwart.distributed import wire
from stalwart.distributed.keys import WorkerKey
from tests.support import learners, runs

LR, WEIGHTS = 0.01, 9  # An actor and a critic, each one layer on two inputs.
EPISODE = wire.Episode(total_reward=3.0, length=5, info=[])


@pytest.fixture
def learner(tmp_path):
    address, context = learners.free_address(), zmq.Context()
    made = []  # Closed with the context, and no sooner.

    def peer(key=tmp_path / "worker.key"):
        made.append(learners.Peer(context, address, key))
        return made[-1]

    def run(script, updates, **config):
        settings = {**learners.TINY, "workers": 0, "listen": address, "lr": LR, "log.every": 1}
        with learners.beside_learner(tmp_path, script):
            steps = updates * learners.STRIDE
            return stalwart.train(
                "a3c", runs.COUNTER, steps=steps, out=tmp_path, config=settings | config
            )

    yield SimpleNamespace(peer=peer, run=run)
    context.destroy()


def rmsprop(weights, gradients):
    squares = 0
    for gradient in gradients:
        gradient = gradient * min(1, 0.5 / np.linalg.norm(gradient))
        squares = 0.99 * squares + 0.01 * gradient**2
        weights = weights - LR * gradient / (np.sqrt(squares) + 1e-5)
    return weights


def saved_weights(folder):
    policy = stalwart.load(folder)
    return np.concatenate([leaf.ravel() for leaf in jax.tree.leaves(policy.network)])


def test_workers_share_one_optimiser_and_stale_gradients_are_dropped(learner, tmp_path):
    gradients = np.random.default_rng(0).normal(size=(6, WEIGHTS))
    seen = np.random.default_rng(1).normal(3, 2, size=(6, learners.STRIDE, 2))
    first = []

    def offer(peer, n):
        statistics = [
            learners.STRIDE,
            *seen[n].mean(axis=0),
            *seen[n].var(axis=0),
            learners.STRIDE,
            0,
            1,
        ]
        return peer.offer(gradients[n], statistics, episodes=[EPISODE])

    def script():
        quick, behind, far_behind = (learner.peer().join() for _ in range(3))
        assert len({peer.job.number for peer in (quick, behind, far_behind)}) == 3
        first.append(quick.weights)
        turns = quick, quick, behind, far_behind, far_behind
        assert [offer(peer, n).version for n, peer in enumerate(turns)] == [1, 2, 3, 3, 4]
        np.testing.assert_allclose(
            far_behind.weights, rmsprop(*first, gradients[[0, 1, 2, 4]]), 1e-4
        )
        assert offer(far_behind, 5) == wire.Finished()

    run, accepted = learner.run(script, updates=5, staleness=2), [0, 1, 2, 4, 5]
    assert (run.runner, run.steps, run.updates, run.episodes) == ("distributed", 25, 5, 5)
    np.testing.assert_allclose(
        saved_weights(tmp_path), rmsprop(*first, gradients[accepted])[:6], 1e-4
    )
    rows = seen[accepted].reshape(-1, 2)
    np.testing.assert_allclose(
        run.policy.normalizer[:2], [rows.mean(axis=0), rows.std(axis=0)], 1e-4
    )
    assert runs.column(tmp_path / "progress.csv", "staleness") == [0, 0, 2, 0, 0]
    assert runs.column(tmp_path / "progress.csv", "dropped") == [0, 0, 0, 1, 1]


def with_header(frames, **changes):
    return [msgpack.packb(msgpack.unpackb(frames[0]) | changes), *frames[1:]]


def bad_messages(peer):
    good = peer.frames(np.ones(WEIGHTS))
    episode = EPISODE.model_dump()
    return [
        ("not msgpack", [b"\xc1", *good[1:]]),
        ("not msgpack", [b"\x91" * 100_000]),
        ("without a protocol version", [msgpack.packb([1])]),
        ("protocol version 2, not 1", with_header(good, protocol=2)),
        ("known kind", with_header(good, kind="weights!")),
        ("malformed gradient", with_header(good, version="0")),
        ("malformed gradient", with_header(good, episodes=[episode | {"total_reward": np.nan}])),
        ("do not fit", with_header(good, episodes=[episode] * 6)),
        ("do not fit", with_header(good, episodes=[episode | {"info": [1.0]}])),
        ("not given", with_header(good, version=7)),
        ("out of turn", wire.encode(wire.Ready())),
        ("out of turn", wire.encode(wire.Finished())),
        ("none belong", wire.encode(wire.Beat(), 0, [np.ones(1)])),
        ("wrong shape", good[:-1]),
        ("wrong shape", [*good, b""]),
        ("wrong shape", [good[0], good[1].tobytes()[:-1], *good[2:]]),
        ("wrong shape", peer.frames(np.ones(100_000))),
        ("not finite", peer.frames([np.nan] + [0] * (WEIGHTS - 1))),
        ("not finite", peer.frames(np.full(WEIGHTS, -np.inf))),
        ("not finite", peer.frames(np.full(WEIGHTS, 1e30))),
        ("not finite", [*good[:3], np.full(3, np.nan, "<f4")]),
        ("not finite", peer.frames(np.ones(WEIGHTS), np.full(8, np.inf))),
        ("no rollout could have", peer.frames(np.ones(WEIGHTS), np.full(8, -1))),
        ("no rollout could have", peer.frames(np.ones(WEIGHTS), np.full(8, 1e30))),
    ]


def test_nothing_bad_reaches_the_weights(learner, tmp_path):
    gradients, refusals = np.random.default_rng(0).normal(size=(2, WEIGHTS)), []

    def script():
        peer = learner.peer().join()
        before = peer.weights, peer.statistics
        for reason, frames in bad_messages(peer):
            assert reason in peer.send(frames).message.reason
            assert reason in wait_for(reason)
            assert peer.offer(gradients[0]) == wire.Unknown()
            refusals.append(peer.join().version)

        peer.socket.send_multipart(peer.frames(np.ones(1_000_000)))
        wait_for("Dropped worker peer.* a frame over the limit")
        learner.peer().socket.send(bytes(4_000_000))
        wait_for("A connection ended.* a frame over the limit")

        ours, (public, secret) = WorkerKey.read(tmp_path / "worker.key"), zmq.curve_keypair()
        for key in (
            None,
            ours._replace(worker_secret=secret),
            ours._replace(learner_public=public),
        ):
            hello = wire.encode(wire.Hello(name="stranger"))
            with suppress(zmq.Again):  # The handshake may have been refused already.
                learner.peer(key).socket.send_multipart(hello, zmq.NOBLOCK)
        wait_for("Refused a connection without this run's key")

        peer = learner.peer().join()
        assert peer.job.number == len(refusals) + 1  # So no stranger was given the job.
        np.testing.assert_equal((peer.weights, peer.statistics), before)
        twice = peer.frames(gradients[0])
        assert peer.send(twice).message == wire.Weights(version=1)
        assert "twice" in peer.send(twice).message.reason
        np.testing.assert_allclose(peer.join().weights, rmsprop(before[0], gradients[:1]), 1e-4)
        peer.offer(gradients[1])

    def wait_for(pattern):
        learners.wait_for_log(tmp_path, pattern)
        return learners.log(tmp_path)

    assert learner.run(script, updates=2).updates == 2
    assert set(refusals) == {0}
    assert runs.column(tmp_path / "progress.csv", "refused")[-1] == len(refusals) + 3 + 1
    for name in ("worker.key", "learner.key"):
        assert stat.S_IMODE((tmp_path / name).stat().st_mode) == 0o600


def test_the_silent_are_dropped_and_the_learner_says_that_it_waits(learner, tmp_path, capsys):
    def script():
        silent, slow = learner.peer().join("silent"), learner.peer().join("slow")
        while "Dropped worker silent, which was silent" not in learners.log(tmp_path):
            slow.socket.send_multipart(wire.encode(wire.Beat()))
            slow.socket.poll(100)
        assert silent.offer(np.ones(WEIGHTS)) == wire.Unknown()
        assert slow.offer(np.ones(WEIGHTS)).version == 1
        failure = wire.Failure(name="slow", error="the pump is \x1b[2Jdry", is_divergence=False)
        slow.send(wire.encode(failure))
        learners.wait_for_log(tmp_path, "Waiting for one", times=2)
        silent.join().offer(np.ones(WEIGHTS))

    assert learner.run(script, updates=2, timeout=1).updates == 2
    said = capsys.readouterr().err
    assert said.count("No worker is at work. Waiting for one.") == 2
    assert "Worker slow: the pump is ?[2Jdry" in said
    assert f"--key {tmp_path / 'worker.key'} --trust" in said


def test_a_resumed_learner_has_its_optimiser_and_its_keys(learner, tmp_path):
    gradients, first = np.random.default_rng(0).normal(size=(3, WEIGHTS)), []

    def before():
        peer = learner.peer().join()
        first.extend([peer.weights, WorkerKey.read(tmp_path / "worker.key")])
        peer.offer(gradients[0])
        peer.offer(gradients[1])
        learners.interrupt()

    def after():
        peer = learner.peer(first[1]).join()
        assert (peer.version, peer.job.number) == (2, 1)
        peer.offer(gradients[2])

    with pytest.raises(stalwart.Interrupted):
        learner.run(before, updates=3)
    (tmp_path / "workers.log").unlink()
    with learners.beside_learner(tmp_path, after):
        assert stalwart.resume(tmp_path).updates == 3
    np.testing.assert_allclose(saved_weights(tmp_path), rmsprop(first[0], gradients)[:6], 1e-4)
    assert stalwart.resume(tmp_path).updates == 3  # A finished run waits for nobody.
