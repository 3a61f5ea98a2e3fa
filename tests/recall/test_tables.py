import csv
import io
import unicodedata
from pathlib import PureWindowsPath

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.commands import ARCHIVE_DIRECTORY, requires_data

from tempolab.errors import UserError
from tempolab.recall.extraction.archive import read_archive
from tempolab.recall.outcomes.duration import DurationOutcome
from tempolab.recall.tables import Columns, files, read_columns, read_trials, sheets
from tempolab.recall.tables import table as table_module
from tempolab.recall.tables.matching import VideoMatcher
from tempolab.recall.tables.numbers import parse_number

HEADER = ["video", "participant", "response"]
VIDEOS = ["a.b.mp4", "café.mp4", "films/c, d.MOV"]
ROWS = [
    [video, participant, 1.25 + 3 * row + column]
    for row, video in enumerate(VIDEOS)
    for column, participant in enumerate(["01", "1", "Zoë"])
]


def format_csv(rows, separator=",", end="\n", **options):
    content = io.StringIO()
    csv.writer(content, delimiter=separator, lineterminator=end, **options).writerows(rows)
    return content.getvalue()


def make_text_writer(name, format_rows, encoding="utf-8"):
    def write_table(directory, rows):
        (directory / name).write_bytes(format_rows(rows).encode(encoding))
        return directory / name

    return write_table


def make_renaming_writer(rename):
    return make_text_writer(
        "t.csv", lambda rows: format_csv([HEADER, *([rename(video), *rest] for video, *rest in rows)])
    )


def write_workbook(directory, rows):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    sheet = workbook.create_sheet("Data")
    for row in [
        ["Replay times"],
        [],
        [None, *HEADER],
        *([None, *row] for row in rows[:2]),
        [],
        *([None, *row] for row in rows[2:]),
    ]:
        sheet.append(row)
    workbook.save(directory / "t.xlsx")
    return directory / "t.xlsx"


def write_participant_files(directory, rows):
    for index, participant in enumerate({row[1] for row in rows}):
        (directory / f"p{index}.csv").write_text(
            format_csv([HEADER, *(row for row in rows if row[1] == participant)])
        )
    return directory


TABLE_WRITERS = {
    "psychopy": make_text_writer(
        "t.csv",
        lambda rows: format_csv(
            [[*HEADER, "welcome.rt", ""], ["", "01", "", 2.5, ""], *([*row, "", ""] for row in rows)],
            end="\r\n",
        ),
        "utf-8-sig",
    ),
    "e-prime": make_text_writer(
        "t.txt",
        lambda rows: "C:\\lab\\replay.edat3\r\n" + format_csv([HEADER, *rows], "\t", "\r\n"),
        "utf-16",
    ),
    "tobii": make_text_writer("t.tsv", lambda rows: format_csv([HEADER, *rows], "\t")),
    "gorilla": make_text_writer(
        "t.csv",
        lambda rows: format_csv([["Event Index", *HEADER], *([7, *row] for row in rows)]) + "END OF FILE\n",
    ),
    "gorilla, video first": make_text_writer(
        "t.csv", lambda rows: format_csv([HEADER, *rows]) + "END OF FILE\n"
    ),
    "jspsych": make_renaming_writer(lambda video: f'["video/{video}"]'),
    "decimal commas": make_text_writer(
        "t.csv",
        lambda rows: format_csv([HEADER, *([*row[:2], str(row[2]).replace(".", ",")] for row in rows)], ";"),
        "cp1252",
    ),
    "header case and spacing": make_text_writer(
        "t.csv", lambda rows: format_csv([[" Video", "PARTICIPANT ", "Response"], *rows[::-1]])
    ),
    "quoted": make_text_writer("t.csv", lambda rows: format_csv([HEADER, *rows], quoting=csv.QUOTE_ALL)),
    "excel": write_workbook,
    "directory": write_participant_files,
    "pattern": lambda directory, rows: write_participant_files(directory, rows) / "p*.csv",
    "windows paths": make_renaming_writer(lambda video: str(PureWindowsPath("C:/stimuli", video))),
    "non-breaking spaces": make_renaming_writer(lambda video: video.replace(" ", "\xa0")),
    "uppercase": make_renaming_writer(str.upper),
    "no extension": make_renaming_writer(lambda video: video.rpartition(".")[0]),
    "no dots": make_renaming_writer(lambda video: video.rpartition(".")[0].replace(".", "")),
    "decomposed": make_renaming_writer(lambda video: unicodedata.normalize("NFD", video)),
}


def read_csv_text(directory, content, *arguments, **options):
    (directory / "t.csv").write_text(content)
    return read_trials(directory / "t.csv", VIDEOS, *arguments, **options)


@pytest.mark.parametrize("table_format", TABLE_WRITERS)
def test_table_format_invariance(table_format, tmp_path):
    assert (
        read_trials(TABLE_WRITERS[table_format](tmp_path, ROWS), VIDEOS).rows[HEADER].to_numpy().tolist()
        == ROWS
    )


@pytest.fixture(scope="module")
def archive_trials():
    videos = list(read_archive(ARCHIVE_DIRECTORY, "resnet18").videos)
    columns = Columns("Stimuli_Name", "Participant", "BlackScreen_Duration", "ms")
    return videos, read_trials(next(ARCHIVE_DIRECTORY.glob("*.xlsx")), videos, columns).rows[HEADER]


@requires_data
@pytest.mark.parametrize("table_format", TABLE_WRITERS)
def test_archive_table_format_invariance(table_format, archive_trials, tmp_path):
    videos, expected = archive_trials
    actual = read_trials(TABLE_WRITERS[table_format](tmp_path, expected.to_numpy().tolist()), videos).rows[
        HEADER
    ]
    assert len(expected) == 1163
    pd.testing.assert_frame_equal(actual, expected)


def test_skipped_row_counts(tmp_path):
    invalid_rows = [["café.mp4", "1", response] for response in (0, -1, "NA", "None", "")] + [["", "1", 3]]
    trials = read_csv_text(tmp_path, format_csv([HEADER, *ROWS, *invalid_rows]), exclude_participants=["01"])
    assert trials.read == 15
    assert len(trials.rows) == 6
    assert set(trials.rows["participant"]) == {"1", "Zoë"}
    assert trials.skipped == {
        "no video named": 1,
        "excluded participant": 3,
        "no response": 3,
        "zero or negative response": 2,
    }


def test_missing_video_requires_exclusion(tmp_path):
    content = format_csv([HEADER, *ROWS, ["practice.mp4", "1", 2]])
    with pytest.raises(UserError, match=r"practice\.mp4.*exclude\.videos"):
        read_csv_text(tmp_path, content)
    assert read_csv_text(tmp_path, content, exclude_videos=["practice"]).skipped == {"excluded video": 1}


@pytest.mark.parametrize(
    ("content", "columns", "cause"),
    [
        ("video,rt\ncafé,1\n", {}, "columns.response.*Choose from: video, rt"),
        ("video,response\ncafé,slow\n", {}, "row 2.*'slow'"),
        ("video,response\ncafé,1,5\n", {}, "more cells than the header"),
        ("video,response,Response \ncafé,1,2\n", {"response": "RESPONSE"}, "2 columns"),
        ('video,response\ncafé,"1,234"\n', {"unit": "ms"}, "thousands"),
        ('video,response\n"café,1\ncafé,2\n', {}, "quote"),
        ("video,response\n", {}, "no rows"),
        ("", {}, "empty"),
        ("video,response\ncafé,1\0\0\0\n", {}, "damaged"),
    ],
)
def test_invalid_table_error_messages(content, columns, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        read_csv_text(tmp_path, content, Columns(**columns))


def test_response_unit_check(tmp_path):
    content = "video,response\ncafé,12500\n"
    with pytest.raises(UserError, match=r"columns\.unit"):
        DurationOutcome().check_responses(read_csv_text(tmp_path, content), {"café.mp4": 30}, Columns())
    assert read_csv_text(tmp_path, content, Columns(unit="ms")).rows["response"].tolist() == [12.5]


def test_ambiguous_worksheet_requires_sheet(tmp_path):
    workbook = openpyxl.load_workbook(path := write_workbook(tmp_path, ROWS))
    workbook.copy_worksheet(workbook["Data"]).delete_rows(4)
    workbook.save(path)
    with pytest.raises(UserError, match="Data, Data Copy"):
        read_trials(path, VIDEOS)
    assert len(read_trials(path, VIDEOS, sheet="Data Copy").rows) == len(ROWS) - 1


def test_file_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTE_COUNT", 10)
    with pytest.raises(UserError, match="at most"):
        read_csv_text(tmp_path, format_csv([HEADER, *ROWS]))


def test_ambiguous_video_name_error():
    matcher = VideoMatcher(["one/a.mp4", "two/a.mp4", "two/b.mp4"])
    assert matcher.match("D:\\lab\\two\\A.MP4") == "two/a.mp4"
    assert matcher.match("one/b.mp4") is None
    with pytest.raises(UserError, match=r"one/a\.mp4, two/a\.mp4"):
        matcher.match("a")


@given(st.floats(1e-3, 1e9))
def test_parse_number_round_trip(number):
    grouped = f"{number:,.4f}"
    for formatted in (
        repr(number),
        repr(number).replace(".", ","),
        grouped,
        grouped.translate(str.maketrans(",.", ".,")),
    ):
        assert np.isclose(parse_number(formatted), number, rtol=0, atol=1e-4)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_row_limit_precedes_cell_conversion(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"t.{suffix}"
    table = pd.DataFrame({"video": ["two\nlines"] * 9})
    write_table = table.to_csv if suffix == "csv" else table.to_excel
    write_table(path, index=False)
    monkeypatch.setattr(sheets, "MAX_ROW_COUNT", 10)
    assert len(read_columns(path, "trials", ["video"])[0]) == 9
    monkeypatch.setattr(sheets, "MAX_ROW_COUNT", 9)
    monkeypatch.setattr(table_module, "format_cell", None)
    with pytest.raises(UserError, match="more than 9 rows"):
        read_columns(path, "trials", ["video"])
