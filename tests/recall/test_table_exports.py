"""Exports of experiment software give the trials of the equivalent tidy table."""

import shlex

import pandas as pd
import pytest
from support.commands import ARCHIVE_DIRECTORY, requires_data

from tempolab.errors import UserError
from tempolab.recall.tables import Columns, read_trials

VIDEOS = ["bikes.mp4", "bunny.mp4", "car phone.mp4"]
TIDY_TABLE = pd.DataFrame(
    {
        "participant": ["p01"] * 3 + ["p02"] * 3,
        "video": VIDEOS * 2,
        "response": [7.4, 4.1, 3.3, 9.2, 5.6, 2.8],
    }
)


def write_csv(path, frame, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, **options)
    return path


def interleave_rows(*frames):
    return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)


def make_event_rows(tidy_table, column="Zone Type"):
    return interleave_rows(
        tidy_table.assign(**{column: "fixation"}, response=0.5),
        tidy_table.assign(**{column: "content_video"}, response=0.1),
        tidy_table.assign(**{column: "response_keyboard"}),
    )


def write_gorilla(directory, tidy_table):
    rows = make_event_rows(tidy_table).rename(columns={"participant": "Participant Private ID"})
    write_csv(directory / "t.csv", rows.assign(**{"Participant Public ID": "BLINDED"}))
    return {"include_rows": ["zone type=Response_Keyboard"]}


def write_sessions(directory, tidy_table):
    for label, rows in tidy_table.groupby("participant"):
        write_csv(directory / f"{label}.csv", rows)
    (directory / "aborted.csv").write_text("welcome.started,participant\n0.02,p99\n")
    (directory / "empty.csv").write_text("")


def write_merged_copy(directory, tidy_table):
    write_sessions(directory, tidy_table)
    write_csv(directory / "all.csv", tidy_table.assign(age=30), sep=";", decimal=",", float_format="%.2f")


def write_downloads(directory, tidy_table):
    for label, rows in tidy_table.groupby("participant"):
        for name in (f"{label}.csv", f"{label} (1).csv"):
            write_csv(directory / name, rows.drop(columns="participant"))


def write_runs(directory, tidy_table, template="{0}_run{1}.csv"):
    for label, rows in tidy_table.groupby("participant"):
        for run in range(3):
            write_csv(directory / template.format(label, run), rows[run::3].drop(columns="participant"))


def write_bids(directory, tidy_table):
    write_runs(directory, tidy_table, "sub-{0}/beh/sub-{0}_task-replay_run-{1}_events.tsv")
    (directory / "participants.tsv").write_text("participant_id\tage\nsub-p01\t30\n")


def write_inquisit(directory, tidy_table):
    for label, rows in tidy_table.groupby("participant"):
        write_csv(directory / f"raw_{label}.iqdat", rows.rename(columns={"participant": "subject"}), sep="\t")


def write_label_spellings(directory, tidy_table):
    labels = tidy_table["participant"].mask(
        tidy_table.index == 1, tidy_table["participant"].str.replace("p", "P ")
    )
    write_csv(directory / "t.csv", tidy_table.assign(participant=labels))


def write_text_screens(directory, tidy_table):
    write_csv(
        directory / "t.csv", interleave_rows(tidy_table.assign(video="Press space to begin"), tidy_table)
    )


def write_later_responses(directory, tidy_table):
    videos = tidy_table.assign(trial_type="video-keyboard-response", response=None)
    prompts = tidy_table.assign(trial_type="html-keyboard-response", video="<p>Replay</p>")
    end_screen = prompts.tail(1).assign(video="<p>Thanks</p>", response=1.5)
    write_csv(directory / "t.csv", interleave_rows(videos, prompts, end_screen))


def write_qualtrics(directory, tidy_table):
    headers = pd.DataFrame(
        [["Code", "Clip", "Time"], ['{"ImportId":"QID1"}'] * 3], columns=tidy_table.columns
    )
    write_csv(directory / "t.csv", pd.concat([headers, tidy_table]))


def write_ditto_marks(directory, tidy_table):
    lines = ["\t".join([*map(str, row), '"']) for row in tidy_table.to_numpy()]
    (directory / "t.tsv").write_text("\n".join(["participant\tvideo\tresponse\tnote", *lines]))


WRITERS = [
    *(write_gorilla, write_sessions, write_merged_copy, write_downloads, write_runs, write_bids),
    *(write_inquisit, write_label_spellings, write_text_screens, write_later_responses),
    *(write_qualtrics, write_ditto_marks),
]


@pytest.fixture(scope="module", params=["small", pytest.param("navez", marks=requires_data)])
def tidy_table(request):
    if request.param == "small":
        return TIDY_TABLE
    table = pd.read_excel(next(ARCHIVE_DIRECTORY.glob("*.xlsx")), engine="calamine")
    rows = pd.DataFrame(
        {
            "participant": "p" + table["Participant"].astype(str),
            "video": table["Stimuli_Name"] + ".mp4",
            "response": table["BlackScreen_Duration"] / 1000,
        }
    )
    return rows[rows["response"] > 0].reset_index(drop=True)


@pytest.mark.parametrize("write_export", WRITERS)
def test_export_matches_tidy_table(write_export, tidy_table, tmp_path):
    options = write_export(tmp_path, tidy_table) or {}
    trials = read_trials(tmp_path, set(tidy_table["video"]), **options)
    actual = trials.rows.assign(participant=trials.rows["participant"].str.removeprefix("sub-"))
    expected = tidy_table.sort_values(["video", "participant", "response"])
    assert actual.to_numpy().tolist() == expected.to_numpy().tolist()
    assert trials.read == len(actual) + sum(trials.skipped.values())


def test_repeated_blocks_are_kept(tidy_table):
    blocks = pd.concat([tidy_table.assign(block=1), tidy_table.assign(block=2)])
    assert len(read_trials(blocks, set(tidy_table["video"])).rows) == 2 * len(tidy_table)


def test_equal_responses_in_different_sessions_are_kept(tmp_path):
    for session in (1, 2):
        write_csv(tmp_path / f"{session}.csv", TIDY_TABLE.assign(session=session))
    assert len(read_trials(tmp_path, VIDEOS).rows) == 12


@pytest.mark.parametrize("column", ["Zone Type", "it's $HOME"])
def test_event_row_error_gives_working_filter(column, tidy_table):
    rows = make_event_rows(tidy_table, column)
    with pytest.raises(UserError) as error:
        read_trials(rows, set(tidy_table["video"]))
    argument = shlex.split(str(error.value).partition("as with ")[2])[0]
    assert argument == f"include.rows={column}=response_keyboard"
    trials = read_trials(rows, set(tidy_table["video"]), include_rows=[argument.partition("=")[2]])
    assert len(trials.rows) == len(tidy_table)


def test_event_rows_within_repeats_are_detected():
    rows = pd.concat([make_event_rows(TIDY_TABLE).assign(block=block) for block in (1, 2)])
    with pytest.raises(UserError, match="Zone Type=response_keyboard"):
        read_trials(rows, VIDEOS, exclude_rows=["Zone Type=fixation"])
    assert len(read_trials(rows, VIDEOS, include_rows=["Zone Type=response_keyboard"]).rows) == 12


def test_filter_combines_values_and_columns():
    filters = ["video=bikes.mp4", "video=bunny.mp4", "participant=p01"]
    assert read_trials(TIDY_TABLE, VIDEOS, include_rows=filters).rows["response"].tolist() == [7.4, 4.1]
    assert len(read_trials(TIDY_TABLE, VIDEOS, exclude_rows=filters).rows) == 4


@pytest.mark.parametrize("expression", ["participant", "participant=p03", "person=p01"])
def test_invalid_filter_is_refused(expression):
    with pytest.raises(UserError, match=r"exclude\.rows"):
        read_trials(TIDY_TABLE, VIDEOS, exclude_rows=[expression])


def test_account_lists_files_and_duplicates(tmp_path):
    write_merged_copy(tmp_path, TIDY_TABLE)
    trials = read_trials(tmp_path, VIDEOS)
    assert trials.skipped == {"duplicate of another file": 6}
    assert trials.account.files_read == {"all.csv": 6, "p01.csv": 3, "p02.csv": 3}
    assert trials.account.files_skipped == {"aborted.csv": "no column 'video'", "empty.csv": "empty"}


def test_file_with_renamed_column_is_not_skipped(tmp_path):
    write_csv(tmp_path / "a.csv", TIDY_TABLE[:3])
    write_csv(tmp_path / "b.csv", TIDY_TABLE[3:].rename(columns={"response": "rt"}))
    with pytest.raises(UserError, match=r"b\.csv for columns\.response"):
        read_trials(tmp_path, VIDEOS)


def test_ambiguous_file_names_need_participant_setting(tmp_path):
    write_csv(tmp_path / "session1.csv", TIDY_TABLE[:3].drop(columns="participant"))
    write_csv(tmp_path / "session2.csv", TIDY_TABLE[3:].drop(columns="participant"))
    with pytest.raises(UserError, match="@file"):
        read_trials(tmp_path, VIDEOS)
    assert read_trials(tmp_path, VIDEOS, Columns(participant="@file")).rows["participant"].nunique() == 2


def test_condition_spellings_are_merged():
    rows = TIDY_TABLE.assign(pace=["fast", "slow", "slow", "FAST", "slow", "Slow "])
    merged = read_trials(rows, VIDEOS, Columns(condition="pace")).account.merged_labels
    assert merged == {"condition": {"fast": ["FAST", "fast"], "slow": ["Slow", "slow"]}}


def test_missing_code_in_covariate_is_skipped():
    trials = read_trials(TIDY_TABLE.assign(age=[20, 20, 20, 31, 31, -999]), VIDEOS, Columns(covariates="age"))
    assert trials.skipped == {"no value for a covariate": 1}


@pytest.mark.parametrize("name", ["bkes.mp4", "bkes", "car phon", "a day at the beach.mp4"])
def test_mistyped_video_is_not_screen_text(name):
    with pytest.raises(UserError, match=f"not found: {name}"):
        read_trials(pd.concat([TIDY_TABLE, TIDY_TABLE[:1].assign(video=name)]), VIDEOS)


@pytest.mark.parametrize("cell", ["[3,12]", "#DIV/0!"])
def test_invalid_response_error_names_row(cell, tmp_path):
    pd.concat([TIDY_TABLE, TIDY_TABLE[:1].assign(response=cell)]).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(UserError, match="row 8"):
        read_trials(tmp_path, VIDEOS)


def test_raw_eprime_log_error_names_export_tool(tmp_path):
    (tmp_path / "t.txt").write_text("*** Header Start ***\nSubject: 1\n", encoding="utf-16")
    with pytest.raises(UserError, match="export it with E-DataAid"):
        read_trials(tmp_path, VIDEOS)
