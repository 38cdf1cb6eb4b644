import re

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from ocsvm_monitor.demo.moulding import SIGNALS, MouldingMachine
from ocsvm_monitor.history import tables
from ocsvm_monitor.replay import report, trace
from tests.replay.histories import add_labels, make_pump_history

MARKUP = "</script><img src=x onerror=alert(1)>{{7*7}}"

# The height of the topmost pixel in the line's colour, as a fraction of the chart height.
LINE_PEAK_SCRIPT = """canvas => {
  const { width, height } = canvas;
  const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
  for (let i = 0; i < data.length; i += 4)
    if (data[i] < 60 && data[i + 2] > 150 && data[i + 3] > 120) return 1 - i / 4 / width / height;
}"""


@pytest.fixture
def open_report(chromium, run_replay, tmp_path):
    """Fail the test on any page error, console message, dialog or request for another file."""
    errors, path = [], tmp_path / "report.html"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on(
            "request", lambda request: request.url == path.as_uri() or errors.append(request.url)
        )

        def load_report(table, *arguments, config=None):
            run_replay(table, "--report", path, *arguments, config=config)
            page.goto(path.as_uri())
            page.wait_for_function("() => document.querySelector('canvas').chart.view")
            return page

        yield load_report
    assert not errors


def test_report_explains_an_alarm_and_escapes_names(open_report):
    faulty = add_labels(make_pump_history()).assign(asset=MARKUP)
    table = pd.concat([make_pump_history(1, step_sigmas=0).assign(asset="well", fault=0), faulty])
    page = open_report(table.rename(columns={"current": f"I{MARKUP}"}), "--label", "fault")
    assert page.locator("#fleet td:first-child").all_inner_texts() == [MARKUP, "well"]
    assert f"I{MARKUP} is 14." in page.inner_text("#alarms tbody")
    assert f"I{MARKUP}" in page.locator("figcaption span").all_inner_texts()
    assert f"I{MARKUP}" in page.locator("#quality td").all_inner_texts()
    assert page.locator("img").count() == 0
    assert {"Precision", "Recall", "Delay", "PR-AUC"} <= set(
        page.locator("#labels th").all_inner_texts()
    )
    assert page.locator("#margins .chosen td").all_inner_texts()[:2] == ["2 (this replay)", "1"]

    page.click("#alarms td button")
    expect(page.locator("#everything")).to_be_enabled()
    page.locator("canvas").nth(2).hover()
    assert "expected 11." in page.locator("figcaption").nth(2).inner_text()
    page.fill("#search", "WELL")
    page.click("#fleet td button")
    assert page.inner_text("#alarms h2") == "No alarms of well"
    expect(page.locator("#everything")).to_be_disabled()


def create_graded_faults():
    """Steps of decreasing size, so that each margin detects a different number of them."""
    table = make_pump_history(row_count=4000, step_sigmas=0).assign(fault=0)
    for index, step_sigmas in enumerate([14, 6, 4, 3, 2, 1]):
        rows = table.index[1000 + 500 * index :][:60]
        table.loc[rows, "current"] += 0.2 * step_sigmas
        table.loc[rows, "fault"] = 1
    return table


def read_margin_table(page):
    return {
        cells[0]: cells[1:]
        for row in page.locator("#margins tbody tr").all()
        for cells in [row.locator("td").all_inner_texts()]
    }


def test_the_margin_table_equals_real_replays(open_report, run_replay):
    table, arguments = create_graded_faults(), ("--label", "fault")
    rows = read_margin_table(open_report(table, *arguments))
    assert list(rows) == ["1.5", "2 (this replay)", "3", "5"]
    assert len({tuple(cells) for cells in rows.values()}) == len(rows)
    for margin, cells in rows.items():
        config = f"groups: {{pumps: {{alarm: {{margin: {margin.split()[0]}}}}}}}"
        output = run_replay(table, *arguments, config=config).output
        patterns = (
            r"(\d+) alarms? \(",
            r"(\d+) escalations?;",
            r"; (\S+) of the",
            r"Faults found +(\d+ of \d+)",
            r"False alarms +(\S+)",
        )
        matches = [re.search(pattern, output) for pattern in patterns]
        assert cells == [match[1] if match else "0" for match in matches]


def test_the_margin_table_overrides_the_margins_of_single_assets(open_report):
    table = create_graded_faults()
    expected = read_margin_table(open_report(table, "--label", "fault"))
    config = "groups: {pumps: {assets: {P-1: {alarm: {margin: 3}}}}}"
    rows = read_margin_table(open_report(table, "--label", "fault", config=config))
    assert rows.pop("As configured (this replay)") == expected["3"]
    assert list(rows.values()) == list(expected.values())


@pytest.mark.parametrize("value", [1e4, 1e25])
def test_a_very_large_severity_is_an_escalation_that_fits_the_chart(open_report, value):
    table = make_pump_history()
    table.loc[1100:1150, "current"] = value * np.linspace(1, 1.1, 51)
    page = open_report(table)
    assert page.locator("#alarms td:nth-child(2)").all_inner_texts()[1:] == ["escalated"]
    canvas = page.locator("canvas").first
    peak = canvas.evaluate("canvas => Math.max(...canvas.chart.series.high.filter(x => x > 0))")
    assert 1000 < peak < np.inf
    assert canvas.evaluate(LINE_PEAK_SCRIPT) > 0.85
    level_height = "({ chart }) => chart.y(0) - chart.y(1)"
    assert canvas.evaluate(level_height) >= 10


def test_single_reading_spike_survives_downsampling(open_report, monkeypatch):
    monkeypatch.setattr(trace, "MAX_BUCKETS", 256)
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 50_000)
    table = make_pump_history(row_count=20_000, step_sigmas=0)
    table.loc[12_345, "temp"] = 200
    page = open_report(table, "--frozen")
    assert "extremes of 128 readings" in page.inner_text("#resolution")
    canvas = page.locator("canvas").nth(1)
    assert canvas.evaluate("canvas => Math.max(...canvas.chart.series.high)") == 200
    minimum = canvas.evaluate("canvas => Math.min(...canvas.chart.series.low)")
    assert minimum == pytest.approx(table["temp"].min())
    assert canvas.evaluate(LINE_PEAK_SCRIPT) > 0.85


def test_signal_budget_is_allocated_to_the_worst_assets(open_report, monkeypatch):
    monkeypatch.setattr(report, "SIGNAL_BUDGET_BYTES", 1)
    monkeypatch.setattr(trace, "MAX_MEMORY_BYTES", 50_000)
    monkeypatch.setattr(tables, "CHUNK_CHARACTERS", 50_000)
    histories = [
        make_pump_history(i, step_sigmas=12 * (i == 4)).assign(asset=f"P-{i}") for i in range(6)
    ]
    page = open_report(pd.concat(histories), "--frozen")
    assert page.inner_text("#alarms h2") == "Alarms of P-4"
    maxima = page.locator("canvas").evaluate_all(
        "all => all.map(c => Math.max(...c.chart.series.high))"
    )
    np.testing.assert_allclose(maxima[1:], histories[4].iloc[:, 1:4].max(), rtol=1e-6)
    page.click("text=P-0")
    assert page.locator("canvas").count() == 1
    assert "worst assets only" in page.inner_text("#resolution")


def test_a_cyclic_machine_has_a_score_per_row_and_its_cycle_is_drawn(open_report, tmp_path):
    machine = MouldingMachine()
    rows = [machine.run_shot() for _ in range(150)]
    machine.hold_pressure -= 90
    rows += [machine.run_shot() for _ in range(20)]
    table = pd.DataFrame(np.vstack(rows), columns=["time", *SIGNALS])
    table["time"] += 1.8e9
    page = open_report(table)
    assert "inj_pressure from 6 to 11 s is 4" in page.inner_text("#alarms tbody")
    assert "one reading per cycle of about 28 s" in page.inner_text("#quality")
    assert page.locator("#cycles circle").count() == 6
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert len(scores) == len(table)
    assert scores.index[scores["raised"].notna()].tolist() == [153 * 28]
    assert scores["alarm"].sum() == 17 * 28
    assert set(scores["top_signal"].dropna()) == {"inj_pressure"}
