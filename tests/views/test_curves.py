import numpy as np
import pytest

from stalwart.storage.tail import Tail
from stalwart.views.curves import Envelope, thinned


@pytest.mark.parametrize("batches", [1, 7, 1000])
def test_an_envelope_summarises_fixed_bins_however_the_points_come(batches):
    x, y = np.arange(4096.0), np.random.default_rng(0).normal(size=4096)
    envelope = Envelope(bins=16)
    for part in np.array_split(np.arange(4096), batches):
        envelope.add(x[part], y[part])
    curve, bins = envelope.curve(), y.reshape(16, -1)
    np.testing.assert_allclose(curve.x, x.reshape(16, -1).mean(1))
    np.testing.assert_allclose(curve.y, bins.mean(1))
    np.testing.assert_equal(curve.bands[0][:2], (bins.min(1), bins.max(1)))


def test_a_long_curve_is_thinned_along_its_own_line():
    x = np.linspace(5, 6, 100_000)
    curve = thinned("", x, 3 * x)
    assert 900 < len(curve.x) <= 1000
    np.testing.assert_allclose(curve.y, 3 * curve.x)
    np.testing.assert_allclose(curve.x[[0, -1]], [5, 6], atol=1e-3)


def test_a_tail_gives_each_whole_row_once(tmp_path):
    path, text = tmp_path / "log.csv", "#comment\na,b\n1,\n2,3e-2\n"
    tail, rows = Tail(path), []
    for size in range(len(text) + 1):
        path.write_text(text[:size])
        rows += [row for block in tail.read() for row in zip(block["a"], block["b"], strict=True)]
    np.testing.assert_equal(rows, [(1, np.nan), (2, 0.03)])


def test_a_tail_reads_a_long_log_in_bounded_blocks(tmp_path):
    (tmp_path / "log.csv").write_text("a,b\n" + "".join(f"{i},text\n" for i in range(300_000)))
    blocks = [block["a"] for block in Tail(tmp_path / "log.csv", only=["a"]).read()]
    assert max(map(len, blocks)) < 150_000
    np.testing.assert_equal(np.concatenate(blocks), np.arange(300_000))
