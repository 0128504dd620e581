import csv
from contextlib import closing

import pytest

from stalwart import RunError
from stalwart.storage.logs import CsvLog
from tests.support.disk import room_for


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.csv"


def append(path, kept, *rows):
    with closing(CsvLog(path, ["a", "b"], kept, "#comment")) as log:
        log.append(rows)
        return log.rows


def test_reopening_drops_the_rows_and_the_half_row_after_the_checkpoint(path):
    path.write_text("#comment\na,b\n1,1\n2,2\n3,")
    assert append(path, 1, [4, None]) == 2
    assert path.read_text() == "#comment\na,b\n1,1\n4,\n"


@pytest.mark.parametrize("left", [None, "", "#comm", "#comment\na,b\n", "#comment\na,b\n1,"])
def test_lost_rows_are_reported_and_the_log_stays_readable(path, left):
    if left is not None:
        path.write_text(left)
    with pytest.warns(UserWarning, match="lost 2 of its rows"):
        append(path, 2, [3, 3])
    assert path.read_text() == "#comment\na,b\n3,3\n"


def test_a_full_disk_leaves_no_half_row(path):
    with pytest.raises(RunError, match=r"log\.csv: File too large"), room_for(50_000):
        append(path, 0, [1, "long" * 20_000])
    assert path.read_text() == "#comment\na,b\n"


def test_text_stays_text_and_on_one_line(path):
    append(path, 0, ["=1+1", 'two\r\nlines, "quoted"'], [" @SUM(A1)", -1.5])
    rows = list(csv.reader(path.read_text().splitlines()[2:]))
    assert rows == [["'=1+1", 'two lines, "quoted"'], ["' @SUM(A1)", "-1.5"]]
