"""Random changes to a sound input: to its bytes, or to its structure."""

import copy
import json
import random
from collections.abc import Sequence
from pathlib import Path

STORED = Path(__file__).parents[2] / "tests/stored"
RUNS = sorted(file.parent for file in STORED.glob("*/*/outputs.json"))

WORDS = [
    *"[]{}:,=.-#'\"\\\t\n\r\0&*!%;|",
    *("nan", "-inf", "1e999", "9" * 5000, "null", "true", "<<: ", "&a ", "*a", "!!binary "),
    "\ufeff",
    *("[" * 2000, "a." * 2000, "lin_", "dict(", "\u2028", "1/0", "-1", "0", "²", "~/", "env."),
]
VALUES = [None, True, -1, 0, 2**31, 2**63, 1e308, float("nan"), "", "x", [], {}, [[]], {"a": 1}]
VALUES += [[10**9, 10**9], [0], [None], "a:b", 0.5, 10**6, 10**400, -float("inf")]


def mangled(data: bytes, rng: random.Random, words: Sequence[str] = WORDS) -> bytes:
    for _ in range(rng.choice([1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 1, 1, 4, 40, len(data)])
        word, noise = rng.choice(words).encode(), rng.randbytes(min(end - start, 8))
        data = data[:start] + rng.choice([word, word, noise, b"", 3 * data[start:end]]) + data[end:]
    return data


def typed(text: str, rng: random.Random, words: Sequence[str] = ()) -> str:
    """As a command line could give it. It may also gain any of the `words` of its own language."""
    data = mangled(text.encode(), rng, rng.choice([WORDS, words or WORDS]))
    return data.decode(errors="surrogateescape").replace("\0", "")


def reshaped(tree, rng: random.Random):
    """With a node or two replaced, dropped, or copied from elsewhere in the tree."""

    def places(node):
        if isinstance(node, dict | list):
            for key in list(node) if isinstance(node, dict) else range(len(node)):
                yield node, key
                yield from places(node[key])

    tree = copy.deepcopy(tree)
    for _ in range(rng.choice([1, 1, 2])):
        if found := list(places(tree)):
            (node, key), (donor, name) = rng.choices(found, k=2)
            node[key] = copy.deepcopy(rng.choice([*VALUES, *[donor[name]] * 5]))
            if rng.random() < 0.1:
                del node[key]
    return tree


def changed_json(tree, rng: random.Random) -> bytes:
    if rng.random() < 0.3:
        return mangled(json.dumps(tree).encode(), rng)
    return json.dumps(reshaped(tree, rng)).encode()


def written(path: Path, data: bytes) -> Path:
    path.write_bytes(data)
    return path
