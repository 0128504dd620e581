import os

import numpy as np
import pytest

from stalwart import InputError, RunError
from stalwart.files import Container, write_text
from stalwart.storage.checkpoints import Checkpoint, Piece, load_checkpoint, save_checkpoint
from tests.support.disk import room_for


def save(folder, steps, size=1):
    save_checkpoint(folder, steps, Checkpoint({"steps": steps}, {"array": np.ones(size)}))


def test_the_last_two_are_kept_and_the_last_is_loaded(tmp_path):
    assert load_checkpoint(tmp_path) is None
    for steps in (9, 80, 700, 2_000_000_000):
        save(tmp_path, steps)
    assert load_checkpoint(tmp_path).content == {"steps": 2_000_000_000}
    assert len(list(tmp_path.iterdir())) == 2


def test_arrays_of_every_layout_come_back_equal(tmp_path):
    grid = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = {
        "transposed": grid.T,
        "strided": grid[:, ::2],
        "empty": grid[:0],
        "scalar": np.uint32(7),
        "flags": grid > 2,
    }
    save_checkpoint(tmp_path, 1, Checkpoint({}, arrays))
    loaded = load_checkpoint(tmp_path).arrays
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


@pytest.mark.parametrize("steps", [1, 2], ids=["same step", "later step"])
def test_a_full_disk_leaves_the_previous_checkpoint_and_no_litter(tmp_path, steps):
    save(tmp_path, 1)
    with pytest.raises(RunError, match=r"Could not write.*step-.*too large"), room_for(50_000):
        save(tmp_path, steps, size=10_000)
    assert load_checkpoint(tmp_path).arrays["array"].size == 1
    assert len(list(tmp_path.iterdir())) == 1


def test_a_newer_format_is_not_mistaken_for_damage(tmp_path):
    save(tmp_path, 1)
    Container("checkpoint", 99).write(tmp_path / "step-0000000002.safetensors", {}, {})
    with pytest.raises(InputError, match="format version 99"):
        load_checkpoint(tmp_path)


def test_files_get_the_permissions_that_the_user_asks_for(tmp_path):
    previous = os.umask(0o027)
    try:
        save(tmp_path, 1)
        write_text(tmp_path / "text", "")
    finally:
        os.umask(previous)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o640}


def save_pieces(folder, steps, **values):
    """Returns the names of the pieces that had to be fetched."""
    fetched = []

    def piece(name):
        return Piece(lambda: fetched.append(name) or np.full(3, values[name]))

    save_checkpoint(folder, steps, Checkpoint({}, {name: piece(name) for name in values}))
    return fetched


def loaded_pieces(folder):
    return {name: piece.fetch()[0] for name, piece in load_checkpoint(folder).arrays.items()}


def test_a_piece_is_written_once_and_kept_while_a_checkpoint_lists_it(tmp_path):
    assert save_pieces(tmp_path, 1, a=1, b=2) == ["a", "b"]
    assert save_pieces(tmp_path, 2, b=2, c=3) == ["c"]
    assert save_pieces(tmp_path, 3, b=2, d=4) == ["d"]
    assert loaded_pieces(tmp_path) == {"b": 2, "d": 4}
    assert {path.stem for path in tmp_path.glob("piece-*")} == {"piece-b", "piece-c", "piece-d"}


def test_pieces_of_steps_that_were_undone_are_not_reused(tmp_path):
    save_pieces(tmp_path, 1, a=1)
    save_pieces(tmp_path, 2, a=1, b=2, c=3)
    (tmp_path / "piece-b.safetensors").write_bytes(b"damage")
    with pytest.warns(UserWarning, match=r"piece-b.* is damaged.*Going back to step-0*1\."):
        assert loaded_pieces(tmp_path) == {"a": 1}
    save_pieces(tmp_path, 3, a=1, b=20, c=30)
    assert loaded_pieces(tmp_path) == {"a": 1, "b": 20, "c": 30}
