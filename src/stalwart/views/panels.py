"""The panels of a landscape: lines, maps and surfaces over a slice of the observations."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from stalwart.policy import spaces
from stalwart.policy.policy import Policy
from stalwart.policy.rules import Greedy
from stalwart.views import slices
from stalwart.views.curves import style

Panel = Callable[[Any], None]
"""Draws on Matplotlib axes."""

_MOST_ACTIONS, _MOST_NAMED_CHOICES = 6, 8
_ARROWS = 13
# Tol's light scheme: colour-blind readers can tell them apart, and a black line shows on each.
_PALE = ("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#dddddd")
_RED = "#e8112d"


class SliceView:
    """The panels for one line or plane. The other features are at the episode's median."""

    def __init__(self, policy: Policy, features: Sequence[int], visited: np.ndarray) -> None:
        self.policy, self.visited = policy, visited
        self.centre = np.sort(visited, axis=0)[len(visited) // 2]
        self.axes = [slices.axis_of(policy, feature, visited) for feature in features]
        self.states = slices.grid(self.axes, self.centre)
        self.at = slices.functions(policy, self.states)
        self.solids = self._q_surface, self._value_surface
        self.value_name = "Q(s, π(s))" if policy.critic_takes_action else "V(s)"

    def caption(self) -> str:
        varied = [axis.feature for axis in self.axes]
        held = [f"s[{i}] = {x:.3g}" for i, x in enumerate(self.centre) if i not in varied]
        listed = ", ".join(held) if len(held) <= 6 else "the other features at their median"
        notes = [f"A slice with {listed}."] * bool(held)
        notes += ["The memory is empty."] * bool(self.policy.memory_size)
        notes += ["Action masks are not applied."] * self.policy.task.masked
        shown = len(self._entries()) + bool(self.at.choices.size)
        if (count := self.policy.task.actions.width) > shown:
            notes.append(f"Not all of the action's {count} entries are shown.")
        return " ".join(notes)

    def line_panels(self) -> list[Panel]:
        panels: list[Panel] = [self._choice_line, self._scores] * bool(self.at.choices.size)
        panels += [partial(self._action_line, entry) for entry in self._entries()]
        if self.policy.critic_takes_action:
            return [*panels, self._q_map, self._q_surface]
        return panels + [self._value_line] * (self.policy.critic is not None)

    def plane_panels(self) -> list[Panel]:
        panels: list[Panel] = []
        if self.at.value is not None:
            panels += [self._value_surface, self._value_map]
        panels += [self._choice_map] * bool(self.at.choices.size)
        return panels + [partial(self._action_map, entry) for entry in self._entries()]

    def _entries(self) -> range:
        return range(min(self.at.action.shape[-1], _MOST_ACTIONS))

    def _action_name(self, entry: int) -> str:
        return f"a[{entry}]" if self.at.action.shape[-1] > 1 else "a"

    def _choice_name(self, index: int) -> str:
        leaves = (leaf for _, leaf in spaces.leaves(self.policy.action_space))
        first = next(leaf for leaf in leaves if not hasattr(leaf, "low"))
        return str(index + spaces.choices(first)[0][0])

    def _label(self, axes: Any, title: str, y: str | None = None) -> None:
        names = [f"s[{axis.feature}]" if self.centre.size > 1 else "s" for axis in self.axes]
        axes.set(title=title, xlabel=names[0], ylabel=names[1] if y is None else y)
        for axis, ruler in zip(self.axes, (axes.xaxis, axes.yaxis), strict=False):
            ruler.get_major_locator().set_params(nbins=5, integer=axis.is_discrete)

    def _line(self, axes: Any, y: np.ndarray, index: int = 0, **look: Any) -> None:
        x, is_discrete = self.axes[0].ticks, self.axes[0].is_discrete
        look = {"color": style(index)[0], "linewidth": 1.8} | look
        axes.plot(x, y, "o" if is_discrete else "-", markersize=4, **look)
        axes.grid(True)

    def _action_line(self, entry: int, axes: Any) -> None:
        self._line(axes, self.at.action[:, entry], label="mean")
        if self.at.spread is not None:
            low, high = (side[:, entry] for side in self.at.spread)
            look = {"color": style(0)[0], "alpha": 0.2, "linewidth": 0}
            axes.fill_between(self.axes[0].ticks, low, high, label="±1 standard deviation", **look)
            axes.legend()
        self._label(axes, "Action", self._action_name(entry))

    def _choice_line(self, axes: Any) -> None:
        self._line(axes, self.at.choices[:, 0], drawstyle="steps-mid")
        taken = np.unique(self.at.choices[:, 0])
        axes.set_yticks(taken, [self._choice_name(index) for index in taken])
        self._label(axes, "Greedy action", "a")

    def _scores(self, axes: Any) -> None:
        assert self.at.scores is not None
        for index, scores in enumerate(self.at.scores.T[:64]):
            self._line(axes, scores, index, label=f"a = {self._choice_name(index)}")
        if self.at.scores.shape[-1] <= _MOST_NAMED_CHOICES:
            axes.legend()
        is_greedy = isinstance(self.policy.rule, Greedy)
        self._label(
            axes, *("Action values", "Q(s, a)") if is_greedy else ("Probabilities", "π(a | s)")
        )

    def _value_line(self, axes: Any) -> None:
        assert self.at.value is not None
        self._line(axes, self.at.value)
        self._label(axes, "Value", self.value_name)

    def _q_map(self, axes: Any) -> None:
        actions, q = slices.action_values(self.policy, self.states)
        _key(axes, _filled(axes, self.axes[0].ticks, actions, q), "Q")
        axes.plot(self.axes[0].ticks, self.at.action[:, 0], color=_RED, lw=1.8, clip_on=False)
        self._label(axes, "Q(s, a), and the policy in red", self._action_name(0))

    def _q_surface(self, axes: Any) -> None:
        actions, q = slices.action_values(self.policy, self.states)
        _surface(axes, self.axes[0].ticks, actions, q)
        axes.plot(self.axes[0].ticks, self.at.action[:, 0], self.at.value, color=_RED, lw=1.8)
        self._label(axes, "Q(s, a)", self._action_name(0))

    def _value_surface(self, axes: Any) -> None:
        assert self.at.value is not None
        _surface(axes, self.axes[0].ticks, self.axes[1].ticks, self.at.value)
        varied = [axis.feature for axis in self.axes]
        on_slice = np.tile(self.centre, (len(self.visited), 1))
        on_slice[:, varied] = self.visited[:, varied]
        height = slices.functions(self.policy, on_slice).value
        axes.plot(*self.visited[:, varied].T, height, "o-", color=_RED, ms=4, markevery=[0])
        self._label(axes, f"{self.value_name}, and one episode in red")

    def _value_map(self, axes: Any) -> None:
        assert self.at.value is not None
        x, y = (axis.ticks for axis in self.axes)
        is_discrete = any(axis.is_discrete for axis in self.axes)
        fill = _cells if is_discrete else _filled
        _key(axes, fill(axes, x, y, self.at.value), self.value_name[0])
        title = f"Value, with arrows {self._arrows(axes)}" if self.at.action.size else "Value"
        self._trace(axes, _RED)
        self._label(axes, title)

    def _arrows(self, axes: Any) -> str:
        """Draw the action as arrows, and say which way each entry points."""
        x, y = (axis.ticks for axis in self.axes)
        rows, columns = (
            np.unique((np.arange(0.5, _ARROWS) * len(t) / _ARROWS).astype(int)) for t in (y, x)
        )
        varied, count = [axis.feature for axis in self.axes], self.at.action.shape[-1]
        entries = varied if max(varied) < count else list(range(min(count, 2)))
        action = self.at.action[np.ix_(rows, columns)][..., entries]
        u, v = action[..., 0], action[..., 1] if len(entries) == 2 else 0 * action[..., 0]
        scale = 1.3 * _ARROWS * (np.hypot(u, v).max() or 1)
        look = {"color": "white", "edgecolor": "#00000060", "linewidth": 0.3, "width": 0.006}
        axes.quiver(x[columns], y[rows], u, v, pivot="mid", scale=scale, **look)
        return ", ".join(
            f"{self._action_name(e)} {way}" for e, way in zip(entries, "→↑", strict=False)
        )

    def _choice_map(self, axes: Any) -> None:
        from matplotlib.colors import ListedColormap

        count, (x, y) = self.policy.task.actions.choices[0], (axis.ticks for axis in self.axes)
        is_few = count <= _MOST_NAMED_CHOICES
        colours = ListedColormap(_PALE[:count]) if is_few else "turbo"
        cells = _cells(
            axes, x, y, self.at.choices[..., 0], cmap=colours, vmin=-0.5, vmax=count - 0.5
        )
        ticks = range(0, count, math.ceil(count / 10))
        bar = _key(axes, cells, "a")
        bar.set_ticks(list(ticks), labels=[self._choice_name(index) for index in ticks])
        self._trace(axes, "black")
        self._label(axes, "Greedy action")

    def _action_map(self, entry: int, axes: Any) -> None:
        action = self.at.action[..., entry]
        ends = slices.in_units(self.policy, np.outer([-1, 1], np.ones(self.at.action.shape[-1])))
        low, high = min(ends[0, entry], action.min()), max(ends[1, entry], action.max())
        x, y = (axis.ticks for axis in self.axes)
        cells = _cells(axes, x, y, action, cmap="RdBu_r", vmin=low, vmax=high)
        _key(axes, cells, self._action_name(entry))
        self._trace(axes, "black")
        self._label(axes, "Action")

    def _trace(self, axes: Any, colour: str) -> None:
        from matplotlib.patheffects import withStroke

        x, y = (self.visited[:, axis.feature] for axis in self.axes)
        look = {"color": colour, "path_effects": [withStroke(linewidth=1.8, foreground="white")]}
        axes.plot(x, y, "o-", markevery=[0], ms=5, lw=1, scalex=False, scaley=False, **look)


def _key(axes: Any, colours: Any, name: str) -> Any:
    from matplotlib.ticker import MaxNLocator

    bar = axes.figure.colorbar(colours, ax=axes, pad=0.02, ticks=MaxNLocator(6, steps=[1, 2, 5]))
    bar.ax.set_title(name, loc="center", fontsize=9)
    bar.outline.set_visible(False)
    return bar


def _filled(axes: Any, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> Any:
    return axes.contourf(x, y, z, levels=20, cmap="viridis")


def _cells(axes: Any, x: np.ndarray, y: np.ndarray, z: np.ndarray, **look: Any) -> Any:
    return axes.pcolormesh(x, y, z, shading="nearest", rasterized=True, **look)


def _surface(axes: Any, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> None:
    axes.plot_surface(*np.meshgrid(x, y), z, cmap="viridis", linewidth=0, antialiased=False)
    axes.view_init(elev=32, azim=-125)
    axes.tick_params(pad=0, labelsize=8)
    axes.zaxis.get_major_locator().set_params(nbins=5)
    for ruler in (axes.xaxis, axes.yaxis, axes.zaxis):
        ruler.set_pane_color("white")
