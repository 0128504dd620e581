"""`landscape`: pictures of the functions that a policy has learned."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import numpy as np

from stalwart.envs.factory import EnvFactory, EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.envs.trust import factory_for
from stalwart.errors import InputError
from stalwart.files import PathLike
from stalwart.interop.loading import require_network
from stalwart.policy.controller import AnyPolicy
from stalwart.policy.observations import Observation
from stalwart.policy.policy import Policy
from stalwart.policy.secrets import shareable
from stalwart.settings import Count, Listed, Seed, Settings
from stalwart.views import page, pictures, slices
from stalwart.views.panels import SliceView

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROLLOUT_STEPS, _PIXEL_STEPS = 1_000, 60
_MOST_FRAMES = 16


class _Request(Settings):
    features: Annotated[tuple[Count, ...], Listed]
    seed: Seed


@keeping_connections()
def landscape(
    policy: AnyPolicy,
    out: PathLike | None = None,
    *,
    features: Sequence[int] | str = (),
    seed: int = 0,
    env: EnvLike = None,
) -> "Figure":
    """Draw what a policy does, and what it expects, across its observations.

    Args:
        policy: The policy, from `stalwart.load` or `run.policy`.
        out: A file to write: `.png`, `.pdf`, `.svg` or `.html`.
        features: One or two entries of the observation to vary. By default, the first two.
        seed: The seed of the episode that is drawn, and that the other entries are taken from.
        env: An id, or a function that makes an environment. By default, the policy's own.

    Returns:
        The Matplotlib figure.
    """
    policy = require_network(policy, "landscape")
    request = _Request.parse({"features": features, "seed": seed})
    path = None if out is None else pictures.destination(out, (*pictures.PICTURES, ".html"))
    figure = draw(policy, factory_for(policy, env), request.features, request.seed)
    if path is not None and path.suffix.lower() == ".html":
        page.write_page(path, "Landscape", pictures.as_html(figure, "Landscape"))
    elif path is not None:
        pictures.save(figure, path)
    return figure


def draw(
    policy: Policy, factory: EnvFactory, features: Sequence[int] = (), seed: int = 0
) -> "Figure":
    where = f" on {shareable(factory.name)}" if factory.recipe.id else ""
    title = f"{policy.agent.upper()}{where} after {policy.steps:,} steps"
    if policy.task.observations.images:
        if features:
            raise InputError("This policy sees images, so it has no features to choose from.")
        return _frames(policy, slices.rollout(policy, factory, seed, _PIXEL_STEPS), title)
    size = slices.as_states(policy.task.observations.zeros()).size
    features = features or range(min(size, 2))
    if len(features) > 2 or len(set(features)) < len(features) or max(features) >= size:
        given = ",".join(map(str, features))
        raise InputError(
            f"features should be one or two different numbers from 0 to {size - 1}, not {given}."
        )
    visited = slices.as_states(slices.rollout(policy, factory, seed, _ROLLOUT_STEPS))
    view = SliceView(policy, features, visited)
    panels = view.line_panels() if len(features) == 1 else view.plane_panels()
    columns = min(len(panels), 2 if len(panels) == 4 else 3)
    rows, width = math.ceil(len(panels) / columns), max(4.0 * columns, 5)
    with pictures.new_figure(width, 3.3 * rows + 0.5) as figure:
        for index, panel in enumerate(panels, 1):
            solid = {"projection": "3d", "computed_zorder": False}
            panel(figure.add_subplot(rows, columns, index, **solid if panel in view.solids else {}))
        figure.suptitle(title, fontweight="bold")
        if caption := view.caption():
            figure.supxlabel(textwrap.fill(caption, int(16 * width)), size=8, color=pictures.MUTED)
    return figure


def _frames(policy: Policy, seen: Observation, title: str) -> "Figure":
    """The last observation's stacked frames, oldest first. Each image gets a row."""
    layout = policy.task.observations
    images = layout.features({key: rows[-1] for key, rows in seen.items()}, None).images
    stacks = []
    for image, box in zip(images, layout.images.values(), strict=True):
        depth = image.shape[-1] // box.shape[0] if len(box.shape) == 4 else image.shape[-1]
        frames = np.split(image, image.shape[-1] // (3 if depth == 3 else 1), axis=-1)
        stacks.append((frames[-_MOST_FRAMES:], len(frames), image.min(), image.max()))
    columns = max(len(frames) for frames, *_ in stacks)
    with pictures.new_figure(max(2.2 * columns, 5), 2.4 * len(stacks) + 0.4) as figure:
        for row, (frames, total, low, high) in enumerate(stacks):
            for column, frame in enumerate(frames):
                axes = figure.add_subplot(len(stacks), columns, row * columns + column + 1)
                pixels = ((frame - low) / (high - low or 1)).clip(0, 1)
                axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
                axes.set_title(f"Frame {total - len(frames) + column + 1} of {total}")
                axes.set(xticks=[], yticks=[])
                axes.spines[:].set_visible(True)
        figure.suptitle(title, fontweight="bold")
    return figure
