import json
from collections import OrderedDict

import numpy as np
import pytest
import yaml

from stalwart import InputError
from stalwart.storage.config import nest, parse_overrides, read_config
from stalwart.storage.run_config import read_run_config
from stalwart.storage.text import MAX_CONFIG_BYTES
from stalwart.storage.yaml_text import dump_yaml, parse_yaml

CLEAN = "lr: 0.0003\nhidden: [64, 32]\neval:\n  every: 1000\nenv:\n  Name: café\n"
MEANT = {"lr": 3e-4, "hidden": [64, 32], "eval": {"every": 1000}, "env": {"Name": "café"}}


@pytest.fixture
def read(tmp_path):
    def read(content, reader=read_config, name="my.yaml"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return reader(path)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  # It's a comment\n\n"),
        CLEAN.replace("  ", "\t").replace(": ", ":\t"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.replace("0.0003", "3e-4").replace("1000", "1_000"),
        CLEAN.replace("lr", "LR").replace("every", "Every"),
        CLEAN.replace("eval:\n  ", "eval."),
        CLEAN.replace(" [64, 32]", "\n- 64\n- 32"),
        CLEAN.replace("  every: 1000", "  <<: {every: 5}\n  every: 1000"),
        f"---\n{CLEAN}...",
        json.dumps(MEANT, indent="\t"),
    ],
)
def test_a_file_reads_the_same_however_it_was_typed(read, content):
    assert read(content) == MEANT


@pytest.mark.parametrize("content", ["", "\n", "# Nothing yet.\n", "env:\n  # g: 3\n"])
def test_an_empty_file_sets_nothing(read, content):
    assert read(content) == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr: 1\ngamma: 1\nlr: 2\n", "'lr' is repeated on line 3"),
        ("lr: 1\nLR: 2\n", "lr is given twice"),
        ("eval.every: 1\neval: {every: 2}\n", "eval.every is given twice"),
        ("eval: 1\neval.every: 2\n", "both as a value and as a group"),
        ("lr: 1\n  gamma: 2\n", r"my\.yaml, line 2"),
        ("eval:\n  every: 1\n\tepisodes: 2\n", "line 3.*Indent with spaces"),
        ("lr = 0.1\n", "`key: value` lines"),
        ("- lr: 1\n", "`key: value` lines"),
        ("lr: 1\n---\nlr: 2\n", "another document"),
        (bytes(range(256)), r"my\.yaml"),
        ("#" * (MAX_CONFIG_BYTES + 1), "limit of 256 kB"),
        ("a: " + "[" * 100_000, "nested more than 32"),
        ("- " * 100_000, "nested more than 32"),
        ("a: &a [*a]", "32 levels"),
        (f"a: [&a {'x' * 60_000}{', *a' * 3_000}]", "characters"),
        ("a: &0 [1]\n" + "".join(f"k{n}: &{n + 1} [{f'*{n},' * 9}]\n" for n in range(12)), "past"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_unclear_or_oversized_file_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


TOML = 'lr = 3e-4\nhidden = [64, 32]\n[eval]\nevery = 1_000\n[env]\nName = "café"\n'


@pytest.mark.parametrize(
    "content",
    [
        TOML,
        "\ufeff" + TOML.replace("\n", "\r\n"),
        TOML.replace(" ", "\t"),
        TOML.replace(" ", "\xa0"),
    ],
)
def test_toml_reads_like_yaml(read, content):
    assert read(content, name="my.TOML") == MEANT


@pytest.mark.parametrize("name", ["a.yaml", "a.toml"])
def test_long_runs_of_digits_and_quotes_are_read_in_one_pass(read, name):
    """Scanned again from each character, these would take an hour."""
    line = "a: {}x" if name == "a.yaml" else "a = '{}x'"
    text = "# " + '\\"' * 60_000 + "\r" + line.format("1" * 120_000)
    assert read(text, name=name) == {"a": "1" * 120_000 + "x"}


def test_json_may_have_lines_of_comment_and_a_last_comma(read):
    assert read('// Mine: tuned.\n{"lr":1,\n\t// "gamma": 0,\n}', name="my.json") == {"lr": 1}


def test_toml_takes_pythons_keywords_but_not_inside_text(read):
    content = 'a = True\nb.c = None\nd = "x = True"\ne = FALSE\nf = 0.5'
    meant = {"a": True, "b": {"c": None}, "d": "x = True", "e": False, "f": 0.5}
    assert read(content, name="my.toml") == meant


def test_json_is_read_as_python_writes_it(read):
    meant = {"lr": 1e-5, "env": {"name": "é 😀"}}
    assert read(json.dumps(meant, indent="\t"), name="my.json") == meant


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("my.json", '{"lr":1,\n"lr":2}', "'lr' is repeated on line 2"),
        ("my.json", '{"a":' + "[" * 40 + "]" * 40 + "}", "nested more than 32"),
        ("my.json", "[" * 100_000, "nested more than 32"),
        ("my.toml", "lr = 1\nlr = 2\n", "repeated.*line 2"),
        ("my.toml", "lr: 1", r"my\.toml.*line 1"),
        ("my.toml", "a." * 100_000 + "a = 1", "nested more than 32"),
        ("my.toml", "a = " + "[" * 100_000, "nested more than 32"),
    ],
    ids=lambda value: value[:20],
)
def test_unclear_json_or_toml_names_the_cause(read, name, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name=name)


def test_what_pyyaml_writes_of_pythons_types_is_plain_data(read):
    text = yaml.dump(OrderedDict(a=(1, 2), b={"c": json.loads}))
    assert read(text) == {"a": [1, 2], "b": {"c": "json.loads"}}


def test_reading_runs_no_code(read, tmp_path):
    with pytest.raises(InputError, match="python/object"):
        read(f"lr: !!python/object/apply:os.mkdir [{tmp_path / 'made'}]")
    assert not (tmp_path / "made").exists()


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: No such file"):
        read_config(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="Is a directory"):
        read_config(tmp_path)


@pytest.mark.parametrize("key", ["env", "environment"])
def test_a_file_may_say_what_it_is_for(read, key):
    config = read(f"agent: ppo\n{key}: CartPole-v1\nlr: 1", read_run_config)
    assert config[:3] == ({"lr": 1}, "ppo", "CartPole-v1")


@pytest.mark.parametrize(
    "value",
    [
        *("1e3", "010", "no", "None", "1:30", "2026-01-01", "", "a: b", "#", "<<", "it's", "é"),
        *("a\tb", "a\xa0b", '"a\xa0b" \\\xa0', "a\nb", "long\xa0and 'odd' " * 20),
        *(1e-5, 1e22, 0.1 + 0.2, -1, None, False, [], {}),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_what_is_written_is_read_back_here_and_elsewhere(value):
    text = dump_yaml({"key": value})
    assert parse_yaml(text, "text") == yaml.safe_load(text) == {"key": value}


def test_arguments_merge_by_group_and_the_last_counts():
    arguments = ["eval.every=1", "eval.episodes=2", "EVAL.every=3", "env.Map=a=b", "gae-lambda=1"]
    expected = {"eval": {"every": 3, "episodes": 2}, "env": {"Map": "a=b"}, "gae_lambda": 1}
    assert parse_overrides(arguments) == expected


def test_numpy_values_become_plain_data():
    settings = nest({"lr": np.float64(0.5), "hidden": np.array([4, 4]), "env.size": (np.int8(1),)})
    assert json.dumps(settings) == '{"lr": 0.5, "hidden": [4, 4], "env": {"size": [1]}}'
