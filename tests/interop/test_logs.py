import csv
import io
import json
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import stalwart
from stalwart.interop.logs import tables
from stalwart.interop.logs.episodes import read_episodes
from stalwart.interop.logs.search import find_histories

SAMPLES = Path(__file__).parents[3] / "shared" / "samples"
COMMENT = '#{"t_start": 1600000000.25, "env_id": "Maze-v0"}'
ROWS = [
    ["r", "l", "t"],
    ["1.234", "1000", "0.5"],
    ["-2500.75", "20", "1.125"],
    ["4e-05", "3", "1200.5"],
]
CLEAN = "\n".join([COMMENT, *map(",".join, ROWS), ""])
STATS = {
    "initial_reset_timestamp": 100.5,
    "timestamps": [101.0, 103.25],
    "episode_lengths": [7, 9],
    "episode_rewards": [5.8e-43, -2],
    "episode_types": ["t", "t", "t"],
}


def saved_again(cell=str, **dialect):
    """The log as a spreadsheet saves it: the first line is split into cells, and padded."""
    text = io.StringIO()
    rows = [[*COMMENT.split(","), ""], *([cell(each) for each in row] for row in ROWS)]
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def comma(cell):
    return cell.replace(".", ",")


def thousands(cell):
    return re.sub(r"\d(?=\d{3}(\.|$))", r"\g<0>,", cell)


def read(folder, content, name="monitor.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_episodes(folder / name)


SAME_LOG = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": saved_again(delimiter="\t").encode("utf-16"),
    "no final newline": CLEAN.rstrip(),
    "zeros after a crash": CLEAN + "\0" * 9,
    "semicolons": saved_again(delimiter=";"),
    "decimal commas": saved_again(comma, delimiter=";"),
    "quoted decimal commas": saved_again(comma),
    "thousands": saved_again(thousands),
    "points for thousands": saved_again(
        lambda cell: thousands(cell).translate(str.maketrans(".,", ",.")), delimiter=";"
    ),
    "typeset minus": CLEAN.replace("-2500", "−2500"),
    "quotes": saved_again(quoting=csv.QUOTE_ALL),
    "padded upper case": saved_again(lambda cell: f" {cell.upper()} "),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "title": "sep=,\nMy results, 2024\n" + CLEAN,
    "columns reordered": "\n".join([COMMENT, *(",".join(row[::-1]) for row in ROWS), ""]),
    "a column of text": "\n".join([COMMENT, *(",".join([*row, "note"]) for row in ROWS), ""]),
    "first line lost": CLEAN.partition("\n")[2],
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAME_LOG)
def test_a_log_saved_again_reads_the_same(tmp_path, form):
    log = read(tmp_path, SAME_LOG[form])
    assert log.returns.tolist() == [1.234, -2500.75, 4e-5]
    assert log.lengths.tolist() == [1000, 20, 3]
    assert log.seconds.tolist() == [0.5, 1.125, 1200.5]
    header = (None, None) if form == "first line lost" else (1600000000.25, "Maze-v0")
    assert (log.started, log.env) == header


@pytest.mark.parametrize("cut", range(1, len("-1.5e3,250,1300")))
def test_a_last_row_cut_anywhere_is_skipped_with_a_notice(tmp_path, cut):
    with pytest.warns(UserWarning, match="line 6: skipped a half-written last row"):
        log = read(tmp_path, CLEAN + "-1.5e3,250,1300.5"[:cut])
    assert len(log.returns) == 3


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("x,1,1", "r should be a number, but it is 'x'"),
        ("1_0,1,1", "r should be a number"),
        (",1,1", "r should be a finite number, but it is blank"),
        ("nan,1,1", "r should be a finite number"),
        ("1,2.5,1", "l should be a whole number"),
        ("1,-2,1", "l should be a whole number"),
        ("1,1,2.645.886", "t should be a number"),
        ('"1,5",1,1', "r should be a number with a decimal point"),
        ("1,1", "the row is incomplete"),
        ("1,5,1,1", "the row has 4 cells"),
        ('1,"1,1', "a quote is left open"),
        ("r,l,t", "r should be a number"),
    ],
)
def test_any_other_bad_row_is_named_by_its_line(tmp_path, row, cause):
    lines = CLEAN.splitlines()
    with pytest.raises(stalwart.InputError, match=f"line 5: {cause}"):
        read(tmp_path, "\n".join([*lines[:3], "", row, *lines[3:], ""]))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header with the columns r,l,t"),
        (CLEAN.replace("r,l,t\n", ""), "line 2: there is no header"),
        ("r,l,t,R\n1,1,1,2\n", "two columns are r"),
        ("r;l;t\n1,234;5;2\n", "line 2: '1,234' could have a decimal mark or a thousands"),
        (b"PK\3\4...", "workbook"),
        (np.random.default_rng(0).bytes(5000), "not a log"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, content, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        read(tmp_path, content)


def test_a_log_past_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "monitor.csv").open("wb") as file:
        file.truncate(tables.MAX_BYTES + 1)
    with pytest.raises(stalwart.InputError, match="200 MB"):
        read_episodes(tmp_path / "monitor.csv")


def test_rows_out_of_order_get_a_notice(tmp_path):
    with pytest.warns(UserWarning, match="line 6: t goes backwards"):
        assert len(read(tmp_path, CLEAN + "1,1,2\n").returns) == 4


def test_workers_are_merged_by_the_time_of_day(tmp_path):
    read(tmp_path, '#{"t_start": 100}\nr,l,t,won\n1,1,1,True\n4,1,20,False\n', "0.monitor.csv")
    read(tmp_path, '#{"t_start": 110}\nr,l,t,won\n2,1,0.5,False\n3,1,2,True\n', "1.monitor.csv")
    (history,) = find_histories(tmp_path)
    np.testing.assert_equal(history.column("return", "time"), ([1, 10.5, 12, 20], [1, 2, 3, 4]))
    assert history.column("won", "episodes")[1].tolist() == [1, 0, 1, 0]


def test_logs_of_different_environments_are_not_merged(tmp_path):
    read(tmp_path, CLEAN, "a.monitor.csv")
    read(tmp_path, CLEAN.replace("Maze", "Cave"), "b.monitor.csv")
    with pytest.warns(UserWarning, match="different environments"):
        assert len(find_histories(tmp_path)) == 2


def test_gym_stats_convert_to_a_monitor_log(tmp_path):
    read(tmp_path, json.dumps(STATS), "old.stats.json")
    stalwart.plot(tmp_path / "old.stats.json", out=tmp_path / "0.monitor.csv")
    comment, *rows = (tmp_path / "0.monitor.csv").read_text().splitlines()
    assert json.loads(comment.removeprefix("#"))["t_start"] == 100.5
    assert rows == ["r,l,t", "5.8e-43,7,0.5", "-2.0,9,2.75"]
    assert stalwart.plot(tmp_path).series[0].episodes == 2  # Not once for each file.


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(STATS)[:40], "line 1: this is not JSON"),
        ("[]", "no list of episode_rewards"),
        ("[" * 100_000, "no list of episode_rewards"),
        (json.dumps(STATS | {"episode_rewards": [1, None]}), "entry 2 of episode_rewards"),
        (json.dumps(STATS | {"episode_lengths": [1.5, 2]}), "entry 1 of episode_lengths"),
        (json.dumps(STATS | {"timestamps": [1]}), "2 episode_lengths, 1 timestamps"),
        (json.dumps(STATS | {"initial_reset_timestamp": None}), "initial_reset_timestamp"),
    ],
    ids=range(7),
)
def test_bad_gym_stats_say_why(tmp_path, content, cause):
    with pytest.raises(stalwart.InputError, match=cause):
        read(tmp_path, content, "old.stats.json")


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the sample logs are not beside the repository")
def test_real_logs_give_their_published_totals():
    pattern = r"^\| ((?:monitor|gym_stats)/\S+) \| (\d+) \| (\S+) \| (\d+) \|"
    facts = re.findall(pattern, (SAMPLES / "SOURCES.md").read_text(), re.MULTILINE)
    assert len(facts) >= 9
    for name, episodes, mean, steps in facts:
        with warnings.catch_warnings(action="ignore" if mean == "none" else "error"):
            (series,) = stalwart.plot(SAMPLES / name).series
        expected = None if mean == "none" else pytest.approx(float(mean), abs=5e-5)
        assert series[1:] == (int(episodes), int(steps), expected), name


@pytest.mark.parametrize(
    ("run", "log", "column", "options"),
    [
        ("bc", "evals.csv", "return_mean", {}),
        ("bc", "evals.csv", "length_mean", {"y": "length"}),
        ("pqn", "progress.csv", "episodes", {"y": "lr", "x": "episodes"}),
    ],
)
def test_a_column_that_a_runs_own_log_has_lost_is_named(tmp_path, run, log, column, options):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-2" / run, tmp_path / run)
    (folder / log).write_text((folder / log).read_text().replace(column, "other"))
    with pytest.raises(stalwart.InputError, match=f"{log} has lost its column {column}"):
        stalwart.plot(folder, out=tmp_path / "curve.csv", **options)
