"""What the command says of flash, RAM and multiplications, against a Cortex-M4 and by hand."""

import re
from dataclasses import replace

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import stalwart
from stalwart.interop.c.costs import EXTRA_FLASH, EXTRA_RAM
from stalwart.policy.activations import ACTIVATIONS
from stalwart.policy.layers import Activation, Conv, Dense, Expectation, Flatten, Network
from stalwart.scenarios.flat import Flat
from tests.support.c_programs import needs_board, needs_gcc, on_cortex_m4, run
from tests.support.onnx_graphs import env_of
from tests.support.policies import linear_policy
from tests.support.untrained import TORQUE, VECTOR, untrained


def exported(cli, policy):
    stalwart.save(policy, cli.folder / "p.safetensors")
    return cli.here("export", "p.safetensors", "p.c", "--json").json


def pole():
    env = gymnasium.make("CartPole-v1")
    return untrained("ppo", env.observation_space, env.action_space, hidden=[64, 64])


def with_every_kernel():
    sees = Dict(action_mask=Box(0, 1, (3,)), eye=Box(0, 255, (4, 4, 1), np.uint8), n=Discrete(256))
    does = Tuple([Discrete(3), TORQUE, Box(0, 5, (1,), np.uint8)])
    policy = untrained("ppo", sees, does, history=2, recurrent=True, memory=4, layer_norm=True)
    *hidden, last = policy.network.layers
    wide = Dense(last.weight.repeat(2, axis=1), last.bias.repeat(2))
    layers = *hidden, *map(Activation, ACTIVATIONS), wide, Expectation(np.float32([-1, 2]))
    return replace(policy, network=replace(policy.network, layers=layers))


def test_a_perceptron_by_hand(cli):
    said, weights = exported(cli, pole()), 4 * 64 + 64 * 64 + 64 * 2
    biases, normalizer, choice = 64 + 64 + 2, 3 * 4, 3
    assert said["multiplications"] == weights
    assert said["flash"] == 4 * (weights + biases + normalizer + choice)
    assert (said["stack"], said["memory"], said["ram"]) == (4 * (4 + 64 + 64 + 2), 0, 536)


def test_a_convolution_and_an_lstm_by_hand(cli):
    policy = untrained("ppo", VECTOR, Discrete(2), history=3, recurrent=True, memory=5, hidden=[7])
    said = exported(cli, policy)
    assert said["multiplications"] == (3 + 3 * 2 + 5) * 4 * 5 + 5 * 7 + 7 * 2
    assert said["memory"] == 4 * (3 * 2 + 2 * 5) == said["ram"] - said["stack"]

    conv = Conv(np.ones((3, 3, 2, 4), np.float32), np.zeros(4, np.float32), stride=2)
    head = Dense(np.eye(4 * 5 * 4, 2, dtype=np.float32), np.zeros(2, np.float32))
    env = env_of(Box(0, 255, (9, 11, 2), np.uint8), Discrete(2))
    said = exported(cli, linear_policy(env, network=Network(((conv, Flatten()),), None, (head,))))
    assert said["multiplications"] == 4 * 5 * (3 * 3 * 2 * 4) + 80 * 2


@needs_board
def test_a_64_by_64_policy_fits_a_cortex_m4_and_passes_its_self_test(cli):
    exported(cli, pole())
    board = on_cortex_m4(cli.folder, self_test=True)
    assert board.status == 0
    assert board.flash < 32_000
    assert board.variables + board.stack < 2_000

    source = cli.folder / "p.c"
    source.write_text(re.sub(r"(layer2_weight\[.*\n +)\S+f", r"\g<1>0.5f", source.read_text()))
    assert on_cortex_m4(cli.folder, self_test=True).status == 1


@needs_board
@pytest.mark.parametrize("level", ["-Os", "-O2"])
@pytest.mark.parametrize("make", [pole, with_every_kernel])
def test_the_sizes_are_those_that_the_tools_find(cli, make, level):
    said = exported(cli, policy := make())
    board = on_cortex_m4(cli.folder, self_test=False, flags=f"{level} --specs=nano.specs")
    assert board.status == 0
    assert not re.search("__aeabi_(d|f2d)|malloc", board.symbols)

    sections = dict(
        re.findall(r"(?m)^(\.\w+) +(\d+)", run("arm-none-eabi-size -A p.o", cli.folder))
    )
    assert (sections[".data"], sections[".bss"]) == ("0", "0")
    # The compiler turns a few of the smallest constants into instructions.
    assert said["flash"] - 100 <= int(sections[".rodata"]) <= said["flash"]
    assert said["flash"] < board.flash <= said["flash"] + EXTRA_FLASH

    frames = [int(line.split("\t")[1]) for line in (cli.folder / "p.su").read_text().splitlines()]
    assert said["stack"] <= max(frames) <= board.stack
    callers = 4 * sum(Flat(space).size for space in (policy.observation_space, policy.action_space))
    assert said["ram"] < board.stack + board.variables - callers <= said["ram"] + EXTRA_RAM


@needs_gcc
def test_buffers_larger_than_any_stack_are_checked_too(tmp_path):
    conv = Conv(np.ones((1, 1, 1, 1000), np.float32), np.zeros(1000, np.float32), stride=1)
    pick = Conv(np.eye(1000, 2, dtype=np.float32)[None, None], np.zeros(2, np.float32), stride=300)
    env = env_of(Box(0, 255, (48, 48), np.uint8), Discrete(2))
    policy = linear_policy(env, network=Network(((conv, pick, Flatten()),)))
    assert stalwart.export(policy, tmp_path / "p.c") == 0
    assert "9,220,016 of buffers" in (tmp_path / "p.h").read_text()
