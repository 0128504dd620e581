"""An RL Zoo config that is written in Python. The Zoo runs it; here it is only read."""

import ast
import re
import warnings
from pathlib import Path
from typing import Any

from stalwart.errors import InputError
from stalwart.interop.configs import expressions
from stalwart.interop.configs.expressions import NotDataError, Reader, is_code
from stalwart.storage.config import Tree
from stalwart.storage.text import read_text
from stalwart.storage.yaml_text import MAX_CHARACTERS, MAX_DEPTH, MAX_NODES

_ASSIGNMENT = re.compile(r"^hyperparams\s*=", re.MULTILINE)
# Under these keys a name says all that is needed. Elsewhere it hides a value, as `np.pi` does.
_HOLD_NAMES = {
    "activation_fn",
    "callback",
    "env_wrapper",
    "features_extractor_class",
    "goal_selection_strategy",
    "optimizer_class",
    "policy",
    "replay_buffer_class",
    "vec_env_wrapper",
}
_CURE = 'Write its value in the file; a falling rate is written as "lin_3e-4".'


class Imported(str):
    """The dotted name of something that only running an import could give, such as `nn.ReLU`."""

    line = 0


def is_python(path: Path) -> bool:
    suffix = path.suffix.lower()
    return suffix == ".py" or (suffix != ".toml" and bool(_ASSIGNMENT.search(read_text(path))))


def read_python(path: Path) -> Tree:
    """The file's `hyperparams`. Any statement that might change them unseen is refused."""
    text, module = read_text(path), _Module()
    try:
        with warnings.catch_warnings(action="ignore"):  # Such as of an odd escape in a docstring.
            statements = ast.parse(text).body
        for statement in statements:
            module.read(statement)
        if not isinstance(found := module.names.get("hyperparams"), dict):
            raise ValueError("it sets no dictionary named hyperparams, as an RL Zoo config does")
        return dict(_Expansion().of(found, "hyperparams"))
    except expressions.UNREADABLE as error:
        line = getattr(error, "lineno", None)
        where, cause = f", line {line}" if line else "", expressions.cause_of(error)
        cure = f" {_CURE}" if "is code" in cause else ""
        raise InputError(f"Could not read the Python file {path}{where}: {cause}.{cure}") from None


class _Module(Reader):
    def __init__(self) -> None:
        self.names: dict[str, Any] = {}

    def read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Import(aliases):
                for alias in aliases:
                    full = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.names[alias.asname or full] = Imported(full)
            case ast.ImportFrom(source, aliases) if aliases[0].name != "*":
                for alias in aliases:
                    full = f"{source}.{alias.name}" if source else alias.name
                    self.names[alias.asname or alias.name] = Imported(full)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self.data(value))
            case _:
                raise is_code(statement)

    def name(self, node: ast.Name) -> Any:
        if node.id not in self.names:
            raise NotDataError(node, "is neither set nor imported above")
        value = self.names[node.id]
        return _imported(value, node) if isinstance(value, Imported) else value

    def attribute(self, node: ast.Attribute) -> Any:
        if not isinstance(owner := self.data(node.value), Imported):
            raise is_code(node)
        return _imported(f"{owner}.{node.attr}", node)

    def is_builtin(self, name: str) -> bool:
        return name not in self.names

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.names[name] = value
            case ast.Subscript(owner, key) if isinstance(group := self.data(owner), dict):
                group[self.key(key)] = value
            case _:
                raise is_code(target)


def _imported(name: str, node: ast.expr) -> Imported:
    if len(name) > expressions.MAX_LENGTH:
        raise NotDataError(node, "is too long a name")
    found = Imported(name)
    found.line = node.lineno
    return found


class _Expansion:
    """A value in full. Through names, a short file can repeat one without end."""

    def __init__(self) -> None:
        self._nodes = self._characters = 0

    def of(self, value: Any, key: str, depth: int = 0) -> Any:
        self._nodes += 1
        self._characters += len(value) if isinstance(value, str) else 0
        if self._nodes > MAX_NODES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            raise ValueError(
                f"it expands past {MAX_NODES:,} values, {MAX_CHARACTERS:,} characters or "
                f"{MAX_DEPTH} levels"
            )
        if isinstance(value, dict):
            return {self.of(k, key): self.of(v, str(k), depth + 1) for k, v in value.items()}
        if isinstance(value, list):
            return [self.of(item, key, depth + 1) for item in value]
        if not isinstance(value, Imported):
            return value
        if key.lower() not in _HOLD_NAMES:
            raise is_code(ast.Name(str(value), lineno=value.line))
        return str(value)
