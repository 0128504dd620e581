"""Running a JAX function on forms, from its jaxpr."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from stalwart.affine import operations, rearranging
from stalwart.affine.form import Form, Symbols, joined, where
from stalwart.affine.rearranging import Equation, Rearranger
from stalwart.errors import InputError

UNBOUNDED = 1e18
"""Stands for the largest draw of noise that has no bound. A clip may still give it one."""

Value: TypeAlias = Form | np.ndarray | None
"""A form, a constant, or None for a random key, of which nothing is known."""

_CALLS = ("jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2")
_UNCHANGED = ("copy", "stop_gradient", "optimization_barrier", "device_put", "name", "real")
# Samplers, by what is known of their draws.
_FROM_UNIFORM = ("bernoulli", "rademacher")
_BETWEEN_OPERANDS = ("uniform", "truncated_normal", "randint")
_UNBOUNDED = ("normal", "gumbel", "laplace", "logistic", "exponential", "cauchy")
_JAX_SOURCE = str(Path(jax.__file__).parent / "_src")


class OutOfTimeError(Exception):
    pass


def require_time(deadline: float) -> None:
    if time.monotonic() > deadline:
        raise OutOfTimeError


class Traced:
    """A function of arrays and random keys that returns a list of arrays.

    Attributes:
        deadline: The `time.monotonic()` after which a call raises `OutOfTimeError`.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], *examples: Any, deadline: float = math.inf
    ) -> None:
        self.name, self.deadline = name, deadline
        self._jaxpr = jax.make_jaxpr(function)(*examples)
        self._rearrangers: dict[int, Rearranger] = {}

    def __call__(self, symbols: Symbols, *operands: Value, rows: int | None = None) -> list[Form]:
        """Forms that hold its results, for any operands in theirs, and any draws of its noise."""
        rows = rows or next(each.rows for each in operands if isinstance(each, Form))
        run = _Run(self, symbols, rows)
        with np.errstate(all="ignore"), jax.default_device(jax.devices("cpu")[0]):
            run.require_bounded(results := run.call(self._jaxpr, operands))
        return list(map(run.form, results))

    def uses(self, operand: int) -> bool:
        """Whether any result is computed from the operand at that index."""
        jaxpr = self._jaxpr.jaxpr
        needed = set(map(id, jaxpr.outvars))
        for equation in reversed(jaxpr.eqns):
            if needed.intersection(map(id, equation.outvars)):
                needed.update(map(id, equation.invars))
        return id(jaxpr.invars[operand]) in needed

    def rearranger(self, equation: Equation) -> Rearranger:
        if id(equation) not in self._rearrangers:
            self._rearrangers[id(equation)] = Rearranger(equation)
        return self._rearrangers[id(equation)]


@dataclass
class _Run:
    """One call.

    Attributes:
        within: The names of the functions that it is inside of.
        unbounded: By their ids, the forms that hold noise with no bound, each after its sampler.
    """

    traced: Traced
    symbols: Symbols
    rows: int
    within: list[str] = field(default_factory=list)
    unbounded: dict[int, tuple[str, Form]] = field(default_factory=dict)

    def form(self, value: Value) -> Form:
        if value is None:
            raise self._refusal("raw random bits")
        return value if isinstance(value, Form) else Form.point(value, self.rows)

    def require_bounded(self, values: Iterable[Value]) -> None:
        for name, _ in filter(None, (self.unbounded.get(id(each)) for each in values)):
            raise InputError(
                f"{self.traced.name} draws noise from jax.random.{name}, which has no bound. Clip "
                "it before it is added, or draw from truncated_normal or uniform."
            )

    def _follow_noise(self, name: str, operands: list[Value], results: Sequence[Value]) -> None:
        """Such noise may be scaled and shifted on its way to a clip, but not added to the state."""
        if name in ("add", "sub") and all(isinstance(each, Form) for each in operands):
            self.require_bounded(operands)
        for sampler, _ in filter(None, (self.unbounded.get(id(each)) for each in operands)):
            for each in results:
                if isinstance(each, Form) and not (each.magnitude < UNBOUNDED**0.5).all():
                    self.unbounded[id(each)] = sampler, each

    def call(self, closed: Any, operands: Sequence[Value]) -> list[Value]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
        values = dict(zip(jaxpr.constvars, map(_constant, constants), strict=True))
        values |= zip(jaxpr.invars, operands, strict=True)

        def read(var: Any) -> Value:
            dtype = var.aval.dtype
            return np.asarray(var.val, dtype) if isinstance(var, Literal) else values[var]

        for equation in jaxpr.eqns:
            require_time(self.traced.deadline)
            if equation.outvars:  # Else it only prints.
                results = self._apply(equation, inputs := list(map(read, equation.invars)))
                if self.unbounded:
                    self._follow_noise(equation.primitive.name, inputs, results)
                values |= zip(equation.outvars, results, strict=True)
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Equation, operands: list[Value]) -> Sequence[Value]:
        name, params = equation.primitive.name, equation.params
        if name in _CALLS:
            return self._enter(equation, operands)
        if name in ("scan", "while", "cond"):
            return getattr(self, f"_{name}")(params, operands)
        if name in _UNCHANGED:
            return operands
        has_key = any(each is None for each in operands)
        if name.startswith("random_") or (has_key and name in rearranging.MOVING):
            return [None] * len(equation.outvars)
        if "callback" in name or equation.effects:
            raise self._refusal(name)
        if all(isinstance(each, np.ndarray) for each in operands):
            return list(map(_constant, rearranging.bind(equation, operands)))
        if rearranging.MOVING.get(name) == slice(None):  # With no indices, nothing can be lost.
            return self.traced.rearranger(equation)(list(map(self.form, operands)), self.symbols)
        return [self._stored(self._compute(equation, operands), equation.outvars[0].aval.dtype)]

    def _compute(self, equation: Equation, operands: list[Value]) -> Form:
        name, params, aval = equation.primitive.name, equation.params, equation.outvars[0].aval
        if name == "dot_general":
            a, b = (x if isinstance(x, np.ndarray) else self.form(x) for x in operands)
            return rearranging.contract(equation, a, b, self.symbols)
        forms = list(map(self.form, operands))
        is_small_sum = name in rearranging.ADDING and aval.size <= rearranging.MOST_ADDED
        if is_small_sum or name in rearranging.MOVING:
            return self.traced.rearranger(equation)(forms, self.symbols)[0]
        if name in rearranging.REDUCING and (aval.dtype == bool or name not in rearranging.BITWISE):
            return rearranging.reduced(name, forms[0], params["axes"])
        if name == "convert_element_type":
            return _converted(forms[0], equation.invars[0].aval.dtype, aval.dtype)
        by_kind = {"b": operations.OF_FLAGS, **dict.fromkeys("iu", operations.OF_WHOLE_NUMBERS)}
        if name not in (rules := by_kind.get(aval.dtype.kind, operations.ELEMENTWISE)):
            raise self._refusal(name)
        extra = [params["y"]] if name == "integer_pow" else []
        return rules[name](*(_broadcast(each, aval.shape) for each in forms), *extra)

    def _stored(self, x: Form, dtype: Any) -> Form:
        """As an array of that type holds it."""
        if dtype in (np.float32, np.float64):
            x = x.tight()
            overflows = ~(x.magnitude <= np.finfo(dtype).max)
            return where(overflows, Form.point(np.full(x.centre.shape, np.nan)), x)
        if dtype != np.bool_ and not jnp.issubdtype(dtype, jnp.integer):
            raise self._refusal(f"numbers of type {dtype}")
        least, most = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        x = x.tight()
        x = replace(x, low=np.ceil(x.low), high=np.floor(x.high)).tight()
        wraps = ~((x.low >= least) & (x.high <= most))
        return where(wraps, Form.between(np.full(x.centre.shape, least), most), x)

    def _enter(self, equation: Equation, operands: list[Value]) -> list[Value]:
        inner = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
        name = equation.params.get("name", "").lstrip("_")
        source = getattr(inner, "jaxpr", inner).debug_info.func_src_info
        is_sampler = str(Path(_JAX_SOURCE, "random")) in source and operands and operands[0] is None
        if is_sampler and name not in _FROM_UNIFORM and not _is_key(equation.outvars[0].aval):
            return [self._draw(name, equation, operands[1:])]
        is_remainder = name == "remainder" and _JAX_SOURCE in source
        self.within.append(name)
        results = self.call(inner, operands)
        self.within.pop()
        return [_with_sign_of(results[0], self.form(operands[1]))] if is_remainder else results

    def _draw(self, name: str, equation: Equation, operands: list[Value]) -> Form:
        aval = equation.outvars[0].aval
        if name not in _BETWEEN_OPERANDS:
            if name not in _UNBOUNDED:
                raise self._refusal(f"jax.random.{name}")
            noise = Form.between(np.full((self.rows, *aval.shape), -UNBOUNDED), UNBOUNDED)
            self.unbounded[id(noise)] = name, noise
            return noise
        ends = [self.form(each).flat() for each in operands]
        # Under vmap, which axis of the draws a bound belongs to cannot be seen from outside.
        if aval.ndim > 1 and any(np.ptp([x.low, x.high], axis=-1).any() for x in ends):
            raise self._refusal(f"jax.random.{name} on two axes, with limits that differ")
        low, high = (_broadcast(x if aval.ndim == 1 else x[0], aval.shape) for x in ends)
        draw = Form.between(low.low, np.maximum(high.high - (name == "randint"), low.high))
        return self.symbols.name(draw.flat()).reshaped(aval.shape)

    def _scan(self, params: dict[str, Any], operands: list[Value]) -> list[Value]:
        if "ft_in" in params:  # As newer versions of JAX describe it.
            first, carried, _ = (len(list(part)) for part in params["ft_in"].unpack())
        else:
            first, carried = params["num_consts"], params["num_carry"]
        last = first + carried
        constants, carry, inputs = operands[:first], operands[first:last], operands[last:]
        order, outputs = range(params["length"])[:: -1 if params["reverse"] else 1], {}
        for index in order:
            require_time(self.traced.deadline)
            sliced = (_element(each, index) for each in inputs)
            results = self.call(params["jaxpr"], [*constants, *carry, *sliced])
            carry, outputs[index] = results[: len(carry)], results[len(carry) :]
        columns = range(len(params["jaxpr"].out_avals) - len(carry))
        return [*carry, *(self._stack([outputs[i][c] for i in sorted(outputs)]) for c in columns)]

    def _stack(self, values: list[Value]) -> Value:
        if all(isinstance(each, np.ndarray) for each in values):
            return np.array(values)
        forms = list(map(self.form, values))
        return joined([each.flat() for each in forms]).reshaped([len(forms), *forms[0].shape])

    def _while(self, params: dict[str, Any], operands: list[Value]) -> list[Value]:
        first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        carry = operands[last:]
        while True:
            [goes_on] = self.call(params["cond_jaxpr"], [*operands[:first], *carry])
            if not isinstance(goes_on, np.ndarray):
                raise self._refusal("a while loop whose length is not fixed")
            if not goes_on:
                return carry
            carry = self.call(params["body_jaxpr"], [*operands[first:last], *carry])

    def _cond(self, params: dict[str, Any], operands: list[Value]) -> list[Value]:
        index, *rest = operands
        if isinstance(index, np.ndarray):
            return self.call(params["branches"][int(index)], rest)
        outcomes = zip(*(self.call(branch, rest) for branch in params["branches"]), strict=True)
        return [self._select(self.form(index), cases) for cases in outcomes]

    def _select(self, index: Form, cases: Sequence[Value]) -> Value:
        if all(each is None for each in cases):
            return None
        forms = list(map(self.form, cases))
        return operations.select(_broadcast(index, forms[0].shape), *forms).tight()

    def _refusal(self, what: str) -> InputError:
        place = next((f" (in {name})" for name in self.within if name), "")
        return InputError(f"{self.traced.name} uses {what}{place}, for which there is no bound.")


def _is_key(aval: Any) -> bool:
    return jnp.issubdtype(aval.dtype, jax.dtypes.prng_key)


def _constant(value: Any) -> Value:
    return None if _is_key(jax.typeof(value)) else np.asarray(value, jax.typeof(value).dtype)


def _element(value: Value, index: int) -> Value:
    if not isinstance(value, Form):
        return None if value is None else np.asarray(value[index])
    return value.at(np.arange(value.centre[0].size).reshape(value.shape)[index])


def _broadcast(x: Form, shape: tuple[int, ...]) -> Form:
    if x.shape == shape:
        return x
    places = np.broadcast_to(np.arange(x.centre[0].size).reshape(x.shape), shape)
    return replace(x.at(places), guard=x.guard and _broadcast(x.guard, shape))


def _with_sign_of(remainder: Value, divisor: Form) -> Value:
    """NumPy's remainder has the sign of its divisor, which its parts' bounds do not show."""
    if not isinstance(remainder, Form) or divisor.shape:
        return remainder
    divisor = _broadcast(divisor, remainder.shape)
    ends = np.minimum(divisor.low, 0), np.maximum(divisor.high, 0)
    return remainder.within(*ends).tight()


def _converted(x: Form, source: Any, target: Any) -> Form:
    if target == np.bool_:
        return operations.negate(operations.equal(x, Form.point(np.zeros(x.centre.shape))))
    if jnp.issubdtype(target, jnp.integer):
        return operations.truncated(x) if jnp.issubdtype(source, jnp.floating) else x
    is_exact = source == target or (source != np.float64 and not (x.magnitude > 2**24).any())
    return x if is_exact else operations.rounded(x)
