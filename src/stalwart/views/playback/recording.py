"""Recording episodes, as a video or as frames."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from stalwart.envs.imports import missing_extra
from stalwart.errors import InputError
from stalwart.evaluation.episodes import Evaluation
from stalwart.files import SCRATCH_PREFIX, make_room_for, replacing, writing
from stalwart.storage.outputs import require_outside_runs, require_replaceable
from stalwart.views.playback.overlay import Overlay, display_size, natural_size, resized
from stalwart.views.playback.playback import Playback
from stalwart.views.playback.writers import SUFFIXES, has_pyav, write_video


def save(playback: Playback, path: Path, is_folder: bool, overlay: bool = True) -> Evaluation:
    make_room_for(path)
    if is_folder:
        _write_frames(path, playback)
    else:
        with replacing(path) as scratch:
            write_video(scratch, _pictures(playback, overlay), playback.fps)
    return playback.score


def destination(out: str) -> tuple[Path, bool]:
    """`out`, if a recording may be saved there, and whether it is a folder for frames."""
    path = Path(out).expanduser()
    is_folder = out.endswith(("/", os.sep)) or not path.suffix or path.is_dir()
    if not is_folder and path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot record to a {path.suffix} file. Name an .mp4, .avi or .gif file, or a folder "
            "with / at its end."
        )
    with writing(path):
        for folder in (path, *path.parents) if is_folder else path.parents:
            if folder.is_file():
                raise InputError(f"{folder} is a file, not a folder.")
        if path.is_dir() and any(path.iterdir()):
            raise InputError(f"{path} is not empty. Choose a new folder for the frames.")
    if is_folder:
        require_outside_runs(path)
    else:
        require_replaceable(path)
        if path.suffix.lower() != ".gif" and not has_pyav():
            raise missing_extra(f"Recording to {path.suffix}, unlike .gif or a folder,", "video")
    return path.absolute(), is_folder  # Some simulators change the working directory.


def _pictures(playback: Playback, has_overlay: bool) -> Iterator[Image.Image]:
    overlay, size, fps = Overlay(), None, playback.fps
    for index, (snapshot, outcomes) in enumerate(playback.snapshots()):
        assert snapshot is not None
        size = size or (natural_size(snapshot) if has_overlay else display_size(snapshot.frame))
        if has_overlay:
            overlay.add_outcomes(outcomes, index / fps)
            yield overlay.draw(snapshot, size, index / fps, f"{round(fps, 1):g}")
        else:
            yield resized(snapshot.frame, size)


def _write_frames(path: Path, playback: Playback) -> None:
    """Each episode's folder appears once it is whole."""
    with writing(path):
        path.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=path) as scratch:
            for snapshot, outcomes in playback.snapshots():
                assert snapshot is not None
                episode = Path(scratch, f"episode-{snapshot.episode:04}")
                episode.mkdir(exist_ok=True)
                image = Image.fromarray(snapshot.frame)
                image.save(episode / f"{snapshot.step:06}.png", compress_level=3)
                if outcomes.ends:
                    episode.rename(path / episode.name)
