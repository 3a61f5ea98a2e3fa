import json
import os
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from support.commands import TINY_SCHEDULE, call_main
from support.footage import draw_scene, write_video

from tempolab.reports.comparison import ComparisonTable
from tempolab.reports.saliency.summary import format_html
from tempolab.saliency.result import SaliencyResult

VIDEO_NAMES = ["<b>&=1.mp4", "=SUM(A1).mp4", "$x_{1$.mp4", *(f"{index}.mp4" for index in range(4))]
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
requires_browser = pytest.mark.skipif(
    not BROWSER and "REQUIRE_BROWSER" not in os.environ, reason="needs Chromium on PATH"
)


def read_page_text(path):
    """Returns the page's text, after checking that it loads without errors or external requests."""
    errors = []
    request_urls = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=BROWSER) as browser:
        page = browser.new_page()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request_urls.append(request.url))
        page.goto(path.as_uri())
        assert not errors
        assert [url for url in request_urls if not url.startswith("data:")] == [path.as_uri()]
        image_widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
        assert image_widths
        assert all(image_widths)
        assert not page.locator("b").count()
        return page.inner_text("body")


@requires_browser
def test_recall_outputs_escape_user_text(recall, tmp_path):
    for index, name in enumerate(VIDEO_NAMES):
        write_video(
            tmp_path / "v" / name, 4 + index, 2, draw=lambda time, size, n=index: draw_scene(time, size, n)
        )
    rows = [
        f"{name},@p{participant},{2 + index + participant},<b>{index % 2}"
        for index, name in enumerate(VIDEO_NAMES)
        for participant in (0, 1)
    ]
    (tmp_path / "t.csv").write_text("\n".join(["video,participant,response,kind", *rows]))
    overrides = (
        "backbone=pixels",
        f"videos={tmp_path}/v",
        f"trials={tmp_path}/t.csv",
        "columns.condition=kind",
    )
    sweep = recall("-m", *overrides, "accumulator=threshold,sum")
    text = read_page_text(sweep.directory / "0/report.html")
    assert all(name in text for name in [*VIDEO_NAMES, "<b>1", "Methods"])
    for table in ("traces", "accumulators", "events", "predictions"):
        assert not sweep.read_table(f"0/{table}")["video"].str.startswith("=").any()
    assert set(sweep.read_table("0/predictions")["participant"]) == {"'@p0", "'@p1"}
    assert call_main("compare", sweep.directory)[0] == 0
    assert "baseline: duration" in read_page_text(sweep.directory / "comparison.html")


@requires_browser
def test_saliency_reports_load_in_browser(train):
    sweep = train("-m", "model=res", "fit=adam,none", *TINY_SCHEDULE)
    assert "40,100 trainable" in read_page_text(sweep.directory / "0/report.html")
    assert call_main("compare", sweep.directory)[0] == 0
    assert "pixel_mean" in read_page_text(sweep.directory / "comparison.html")


def test_latex_escaping(tmp_path):
    ComparisonTable([{"run": r"\input{x} 5% & $", "mse": 1.0}]).save(tmp_path, "table")
    assert r"\textbackslash{}input\{x\} 5\% \& \$ & 1.000" in (tmp_path / "table.tex").read_text()


def test_summary_html_scores_and_escaping():
    path = Path(__file__).parents[1] / "fixtures/format1/saliency/cnn/result.json"
    stored = json.loads(path.read_text())
    html = format_html(SaliencyResult.from_dict(stored), {"names": {"model": "<b>", "data": "box"}})
    scores = stored["scores"]["out_of_sample"]
    assert "&lt;b&gt; on box" in html
    assert f"{scores['mean_iou']:.2f} out of sample" in html
    assert f"<td>this run</td><td>out of sample</td><td>{scores['loss']:.3f}</td>" in html
