import json
import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from stalwart.envs.factory import canonical_id
from stalwart.envs.tcp import messages
from stalwart.envs.tcp.messages import BadAnswerError, parse_reset, parse_spaces, parse_step
from stalwart.errors import InputError

BOX = '{"low": [-0.1, 0], "high": [0.1, 1]}'
STEP = {"observation": "[1, 2.5]", "reward": "-1", "terminated": "false", "truncated": "true"}


def spaces_of(observation=BOX, action=BOX, more=""):
    line = f'{{"observation_space": {observation}, "action_space": {action}{more}}}'
    return parse_spaces(line.encode())


def step_line(**changes):
    fields = (f'"{name}": {text}' for name, text in (STEP | changes).items() if text is not None)
    return f"{{{', '.join(fields)}}}".encode()


def test_requests_are_those_of_the_protocol():
    assert json.loads(messages.SPACES_REQUEST) == {"op": "spaces", "protocol": 1}
    assert json.loads(messages.reset_request(7)) == {"op": "reset", "seed": 7}
    assert json.loads(messages.reset_request(2**62 + 2**31 - 1))["seed"] == 2**31 - 1
    assert messages.step_request(np.int64(2), spaces_of(action='{"n": 3}')) == (
        b'{"op": "step", "action": 2}\n'
    )
    line = messages.step_request(np.float32([0, 0.25]), spaces_of())
    assert line == b'{"op": "step", "action": [0.0, 0.25]}\n'


def test_an_action_at_a_bound_that_float32_rounds_outward_is_sent_as_that_bound():
    def sent(*values):
        return json.loads(messages.step_request(np.float32(values), spaces_of()))["action"]

    assert sent(0.1, 1) == [0.1, 1]
    assert sent(-0.1, 0) == [-0.1, 0]
    assert sent(0.5, -2) == [0.5, -2]  # A controller's own excess is the plant's to clip.


@pytest.mark.parametrize("action", [[0], [0, math.nan], [math.inf, 0]])
def test_an_action_that_does_not_fit_is_never_sent(action):
    with pytest.raises(ValueError, match="should be 2 finite numbers"):
        messages.step_request(action, spaces_of())


@pytest.mark.parametrize(
    ("low", "high"),
    [
        ("null", "null"),
        ("-Infinity", "Infinity"),
        ('"-Infinity"', '"Infinity"'),
        ('"-Inf"', '"+inf"'),
        ("-1e9999", "1e9999"),
        ("-1.7976931348623157e308", "1.7976931348623157e308"),
    ],
)
def test_each_library_s_infinity_is_no_bound(low, high):
    space = spaces_of(f'{{"low": [{low}], "high": [{high}]}}').observation
    assert space == Box(-np.inf, np.inf, (1,))


def test_answers_are_read_as_other_languages_write_them():
    spaces = spaces_of('{"low": 0, "high": 1, "n": null}', '{"n": 2.0}', ', "version": [{}]')
    assert spaces[:2] == (Box(0, 1, (1,)), Discrete(2))
    line = step_line(observation="0.5", terminated="1", truncated="0", info="[]", time="3")
    observation, *rest = parse_step(b"\xef\xbb\xbf" + line + b"\r", spaces)
    assert (observation.tolist(), rest) == ([0.5], [-1.0, True, False, {}])
    for text in (b"2", b"2.0", b"[2]"):
        assert parse_reset(b'{"observation": %s}' % text, spaces_of('{"n": 3}')) == (2, {})


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (step_line(observation="[1]"), "size of observation should be 2, but it is 1"),
        (step_line(observation='"12"'), "observation should be a list of numbers, but it is text"),
        (step_line(observation='[1, "2"]'), r"observation\[1\] should be a finite number"),
        (step_line(observation="[1, null]"), r"observation\[1\] .* but it is null"),
        (step_line(observation="[true, 1]"), r"observation\[0\] .* but it is true"),
        (step_line(observation="[[1], [2]]"), "but it is a list"),
        (step_line(observation="[NaN, 1]"), r"observation\[0\] .* but it is NaN"),
        (step_line(observation="[1, -nan]"), "NaN or infinity at column 21"),
        (step_line(observation="[1, 1e39]"), r"observation\[1\] should be within ±3.4e\+38"),
        (step_line(reward="-Infinity"), "reward should be a finite number, but it is -infinity"),
        (step_line(reward="9" * 5_000), "reward should be a finite number"),
        (step_line(reward=None), "it lacks reward"),
        (step_line(terminated='"false"'), "terminated should be true or false"),
        (step_line(truncated="2"), "truncated should be true or false"),
        (step_line(info="3"), "info should be an object"),
        (step_line(info='{"a": ' * 17 + "1" + "}" * 17), "more than 16 levels"),
        (step_line()[:-1], "not JSON"),
        (step_line() * 2, r"not JSON \(extra data"),
        (b"[]", "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (step_line() + b" " * 2**20, "longer than 1,048,576 bytes"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_bad_answer_is_named(line, cause):
    with pytest.raises(BadAnswerError, match=cause):
        parse_step(line, spaces_of())


@pytest.mark.parametrize(
    "space",
    [
        "3",
        '{"n": 0}',
        '{"n": 1.5}',
        '{"n": 1e30}',
        '{"n": 2, "low": [0], "high": [1]}',
        '{"low": [0]}',
        '{"low": [], "high": []}',
        '{"low": [0], "high": [1, 1]}',
        '{"low": [2], "high": [1]}',
        '{"low": [NaN], "high": [1]}',
        '{"low": [Infinity], "high": [null]}',
        '{"low": [[0]], "high": [[1]]}',
    ],
)
def test_a_bad_space_is_named(space):
    with pytest.raises(BadAnswerError, match="action_space"):
        spaces_of(action=space)


def test_a_simulator_s_text_cannot_command_a_terminal():
    spaces = spaces_of(more=r', "observation_names": ["a\u001b[2J", "b\n\ud800"]')
    assert spaces.observation_names == ("a?[2J", "b??")
    info = parse_step(step_line(info=r'{"\u009b": ["\u0007"]}'), spaces)[-1]
    assert info == {"?": ["?"]}
    assert messages.quoted(b"\x1b]0;x\x07" + b"y" * 500) == "?]0;x?" + "y" * 114 + "..."


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("TCP://Rig-1.lab:80/", "tcp://rig-1.lab:80"),
        ("tcp://a:1, tcp://[0::1]:2,10.0.0.1:3", "tcp://a:1,[::1]:2,10.0.0.1:3"),
        ("tcp://a.py:1?connections=1&timeout=0.5", "tcp://a.py:1?timeout=0.5&connections=1"),
    ],
)
def test_an_address_has_one_spelling(typed, stored):
    assert canonical_id(typed) == canonical_id(stored) == stored


@pytest.mark.parametrize(
    "rest",
    [
        *("", "a", "a:0", "a:65536", "::1:5", "[x]:5", "a..b:5", "u:p@a:5", "a:5/x", "a:5,a:5"),
        *("a:5?timeout=0", "a:5?timeout=nan", "a:5?connections=0", "a:5?timout=1"),
    ],
)
def test_a_bad_address_is_refused(rest):
    with pytest.raises(InputError):
        canonical_id(f"tcp://{rest}")


@pytest.mark.parametrize("line", [b"{", b"{\r", b'{"observation_space": '])
def test_an_answer_over_several_lines_is_told_to_be_one(line):
    with pytest.raises(BadAnswerError, match="an answer is one line"):
        parse_spaces(line)
