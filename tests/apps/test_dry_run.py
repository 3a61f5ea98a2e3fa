"""The account of files and trials, in a dry run, the report and result.json."""

import html
import re

import pytest
from support.commands import App
from support.footage import draw_scene, write_video

from tempolab.recall.extraction.video_properties import describe_color_conversion

PIXELS = ("backbone=pixels", "backbone.image_size=32")
HEADER = "Subject,video,Zone Type,response\n"
# Participant, video and seconds. P01 is p01, who repeats 0.mp4.
TRIALS = [
    ("p01", 0, 2.0),
    ("p01", 0, 2.5),
    ("P01", 1, 3.0),
    ("p01", 2, 4.0),
    ("p02", 0, 1.5),
    ("p02", 1, 3.5),
    ("p02", 2, 4.5),
    ("p02", 1, 999),
    ("p02", 2, "NA"),
]


@pytest.fixture(scope="module")
def command(tmp_path_factory, cache_dir):
    directory = tmp_path_factory.mktemp("account")
    for index in range(3):
        write_video(
            directory / f"videos/{index}.mp4",
            4 + index,
            5,
            draw=lambda time, size, seed=index: draw_scene(time, size, seed),
        )
    return App("recall", directory, *PIXELS, f"videos={directory}/videos", f"cache_dir={cache_dir}")


@pytest.fixture(scope="module")
def table_keys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sessions")
    rows = [
        f"{label},{video}.mp4,fixation,0.5\n{label},{video}.mp4,response_keyboard,{seconds}\n"
        for label, video, seconds in TRIALS
    ]
    (directory / "complete.csv").write_text(HEADER + "".join(rows))
    (directory / "aborted.csv").write_text(HEADER)
    return f"trials={directory}", "include.rows=Zone Type=response_keyboard"


@pytest.fixture(scope="module")
def dry_run(command, table_keys):
    return command(*table_keys, "dry_run=true")


@pytest.fixture(scope="module")
def full_run(command, table_keys):
    return command(*table_keys)


@pytest.mark.parametrize(
    "expected",
    [
        r"Files read: 1 \(.*complete\.csv\)",
        r"Files skipped: 1: .*aborted\.csv \(.+\)",
        r"Columns: .*participant = Subject",
        r"Merged spellings: participant .*'P01'",
        r"Rows were selected by Zone Type=response_keyboard\.",
        r"Trials: 7 of 18 rows\. Rows skipped: 9 \(.+\), 1 \(no response\), 1 \(outlying response\)\.",
        r"Participants: 2 \(p01, p02\)",
        r"Trials per participant: 3 \(p02\) to 4 \(p01\), median 3\.5\.",
        r"Repeats: 1 of the trials, with up to 2 responses",
        r"Trials per video: 2 to 3 \(0\.mp4\), median 2\.",
        r"Responses: 1\.5 to 4\.5 s, median 3 s\.",
        r"1\.mp4\s+p02\s+999",
        r"0\.mp4\s+3\s+2\.000",
    ],
)
def test_account_in_dry_run_and_report(expected, dry_run, full_run):
    assert re.search(expected, dry_run.output)
    report = html.unescape(re.sub(r"<[^>]*>", " ", (full_run.directory / "report.html").read_text()))
    assert re.search(expected, report)


def test_account_in_result(full_run):
    account = full_run.result["account"]
    assert account["trials_per_participant"] == {"p01": 4, "p02": 3}
    assert [video["trial_count"] for video in account["videos"]] == [3, 2, 2]
    assert account["responses"] == {"minimum_s": 1.5, "median_s": 3, "maximum_s": 4.5}
    assert account["trial_count"] + sum(account["skipped_rows"].values()) == account["row_count"]


def test_output_is_bounded_for_1000_files(command, tmp_path):
    for index in range(1000):
        rows = [f"s{index},{video}.mp4,{2 + video + index / 1000}\n" for video in range(2 + index % 2)]
        (tmp_path / f"s{index}.csv").write_text("participant,video,response\n" + "".join(rows))
    output = command(f"trials={tmp_path}", "dry_run=true").output
    assert "Files read: 1000" in output
    assert "Participants: 1000" in output
    assert len(output.splitlines()) < 25
    assert len(output) < 3000


def test_markup_in_label_is_escaped(command, tmp_path):
    label = "[red]<script>alert(1)</script>:smile:"
    (tmp_path / "trials.csv").write_text(f"participant,video,response\n{label},0,2\n{label},1,3\n")
    assert label in command(f"trials={tmp_path}/trials.csv", "dry_run=true").output
    report = (command(f"trials={tmp_path}/trials.csv").directory / "report.html").read_text()
    assert html.escape(label) in report
    assert "<script>" not in report


def test_dry_run_validates_unit_and_trim(command, table_keys):
    assert "Set columns.unit" in command.run_expecting_error(*table_keys, "columns.unit=ms", "dry_run=true")
    assert "trim" in command.run_expecting_error(*table_keys, "trim.start_s=4.5", "dry_run=true")


def test_methods_state_filters_and_preprocessing(command, table_keys, full_run):
    run = command(*table_keys, "trim.start_s=1", "crop=[8,4,64,48]", "untagged_matrix=bt709")
    methods = (run.directory / "report.html").read_text().partition("<h2>Methods</h2>")[2]
    for expected in ("Zone Type=response_keyboard", "first 1 s", "64 × 48", "BT.709"):
        assert expected in methods
    assert len(run.read_table("traces")) == len(full_run.read_table("traces")) - 3
    default_methods = (full_run.directory / "report.html").read_text().partition("<h2>Methods</h2>")[2]
    assert "cropped" not in default_methods
    assert "HDR" not in default_methods


def test_methods_count_hdr_and_untagged_videos(tmp_path):
    def tag_as_hlg(stream):
        stream.codec_context.color_trc = 18

    write_video(tmp_path / "hlg.mp4", 1, 2, colors=(709, False), prepare=tag_as_hlg)
    write_video(tmp_path / "tagged.mp4", 1, 2, colors=(709, False))
    write_video(tmp_path / "untagged_sd.mp4", 1, 2)
    write_video(tmp_path / "untagged_hd.mp4", 1, 2, size=(1280, 16))
    assert describe_color_conversion([tmp_path / "tagged.mp4"], "auto") == []
    assert describe_color_conversion(tmp_path.iterdir(), "auto") == [
        "HDR video (HLG or PQ) was converted to SDR (videos: 1).",
        "Video that declared no colour matrix was read as BT.601 (videos: 1) or BT.709 (videos: 1).",
    ]
