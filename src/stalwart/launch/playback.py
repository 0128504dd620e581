"""`watch` and `record`."""

import os
from contextlib import closing
from pathlib import Path

from stalwart.envs.factory import Env, EnvLike
from stalwart.envs.tcp.spares import keeping_connections
from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation
from stalwart.files import PathLike
from stalwart.interop.controllers import with_factory
from stalwart.interop.loading import PolicyLike
from stalwart.policy.controller import AnyPolicy
from stalwart.processes import quote
from stalwart.storage.folder import RunFolder
from stalwart.threats.threat import Threat, describe_radii, require_threat
from stalwart.views.playback import recording, watching
from stalwart.views.playback.playback import Attack, Playback, PlaybackSettings
from stalwart.views.playback.writers import default_suffix
from stalwart.views.progress import choose_display


@keeping_connections()
def watch(
    policy: PolicyLike,
    episodes: int | None = None,
    *,
    seed: int = 0,
    env: EnvLike = None,
    stochastic: bool = False,
    fps: float | None = None,
    attack: str | None = None,
    threat: Threat | None = None,
    trust: bool = False,
) -> Evaluation:
    """Play a policy in a window. Space pauses, the right arrow steps, and Q quits.

    Args:
        policy: A policy, its path or a plain controller. Given a path, the window follows each
            newer policy that training saves there, unless it is under attack.
        episodes: How many episodes to play. By default, until the window is closed.
        seed: The first episode's seed.
        env: An id, or a function that makes an environment. By default, the policy's own.
        stochastic: Whether to sample actions, instead of taking the best one.
        fps: Steps a second. By default, the environment's own speed.
        attack: The name of an attack to play under. Images are then shown clean and attacked.
        threat: How far that attack may move an observation.
        trust: Let a file or a folder from elsewhere name code to import.

    Returns:
        The returns and lengths of the episodes that ended, of which there may be none.
    """
    given = {"episodes": episodes, "seed": seed, "stochastic": stochastic, "fps": fps}
    settings = PlaybackSettings.parse(given)
    path = Path(policy).expanduser() if isinstance(policy, str | os.PathLike) else None
    if path and path.is_dir():
        watching.await_first_policy(RunFolder(path))
    loaded, factory = with_factory(policy, env, trust)
    under_attack = _attack(loaded, env, attack, threat, settings.seed)
    follow = None if under_attack else RunFolder(path).policy if path and path.is_dir() else path
    name = quote(path) if path else "POLICY"
    advice = f"Save a video instead, with: stalwart record {name} out{default_suffix()}"
    with closing(Playback(loaded, factory, settings, under_attack)) as playback:
        return watching.show(playback, advice, follow)


@keeping_connections()
def record(
    policy: PolicyLike,
    out: PathLike,
    episodes: int = 1,
    *,
    seed: int = 0,
    env: EnvLike = None,
    stochastic: bool = False,
    fps: float | None = None,
    overlay: bool = True,
    attack: str | None = None,
    threat: Threat | None = None,
    trust: bool = False,
) -> Evaluation:
    """Record the episodes that `evaluate` would play. One of n steps has n + 1 frames.

    Args:
        policy: A policy, its path or a plain controller.
        out: A `.gif` file or, with the `video` extra, an `.mp4` or `.avi`. Or a new folder, for the
            environment's own frames as PNG files, in a folder for each episode.
        episodes: How many episodes to play.
        seed: The first episode's seed.
        env: An id, or a function that makes an environment. By default, the policy's own.
        stochastic: Whether to sample actions, instead of taking the best one.
        fps: Frames a second. By default, the environment's own speed.
        overlay: Whether a video shows the return, the action and the rest beside the picture.
        attack: The name of an attack to play under. Images are then shown clean and attacked.
        threat: How far that attack may move an observation.
        trust: Let a file or a folder from elsewhere name code to import.

    Returns:
        The episodes' returns and lengths.
    """
    given = {"episodes": episodes or 0, "seed": seed, "stochastic": stochastic, "fps": fps}
    settings = PlaybackSettings.parse(given)
    destination = recording.destination(os.fspath(out))  # Preparing an attack may take minutes.
    loaded, factory = with_factory(policy, env, trust)
    under_attack = _attack(loaded, env, attack, threat, settings.seed)
    with closing(Playback(loaded, factory, settings, under_attack)) as playback:
        return recording.save(playback, *destination, overlay)


def _attack(
    policy: AnyPolicy, env: EnvLike, name: str | None, threat: Threat | None, seed: int
) -> Attack | None:
    if name is None and threat is None:
        return None
    if name is None or threat is None:
        raise InputError("An attack needs both a name and a size, as in: --attack pgd --eps 0.1")
    from stalwart.auditing.perturbing import AttackWrapper  # Plain playing needs no JAX.

    caption = f"under {name.lower()}, ε = {require_threat(threat).eps:.3g}"

    def wrap(played: Env) -> Env:
        wrapper = AttackWrapper(played, policy, threat, name, seed=seed, copies=env)
        choose_display(True).say(describe_radii(wrapper.radii))
        return wrapper

    return Attack(caption, wrap)
