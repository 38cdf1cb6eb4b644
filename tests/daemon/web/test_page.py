"""The status page in a real browser."""

import re
import threading
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from bench.servers import http_get
from ocsvm_monitor.engine.views import Alarm
from tests.cycles.harness import PressHarness
from tests.daemon.web import views
from tests.daemon.web.views import (
    MARKUP,
    NOW,
    OVERHEAT_CAUSE,
    SIGNALS,
    StubStatusSource,
    create_asset,
    create_plant,
    run_web_server,
)


def locate_asset_links(page):
    return page.locator("#fleet a.asset")


def test_the_asset_list_is_sorted_worst_first_and_shows_reasons(page):
    with run_web_server(StubStatusSource(reversed(create_plant()))) as server:
        page.goto(server.url)
        expect(locate_asset_links(page)).to_have_text([status.name for status in create_plant()])
        rows = page.locator("#fleet tbody tr")
        expect(rows.nth(0)).to_contain_text("temperature is 81.5 °C, expected 62 °C")
        expect(rows.nth(3)).to_contain_text("Silent for 20 minutes.")
        expect(rows.nth(7)).to_contain_text("40% learned, about 3 h of running left")
        expect(page).to_have_title("3 in alarm · ocsvm-monitor")
        expect(page.locator("#problems")).to_be_empty()
        page.get_by_role("link", name="1 Stale").click()
        expect(locate_asset_links(page)).to_have_text(["pumps/mute"])


def test_five_thousand_assets_are_paged_and_searched(page):
    source = StubStatusSource([create_asset(f"P-{number:04}") for number in range(5000)])
    with run_web_server(source) as server:
        page.goto(server.url)
        expect(locate_asset_links(page)).to_have_count(100)
        page.get_by_role("link", name="Next").click()
        expect(page.locator(".pager")).to_contain_text("101–200 of 5,000")
        search = page.get_by_label("Search")
        search.press_sequentially("p-499")
        expect(locate_asset_links(page)).to_have_count(10)
        source.statuses[4995] = views.create_alarmed_asset("P-4995")
        expect(locate_asset_links(page).first).to_have_text("pumps/P-4995")
        expect(search).to_be_focused()
        locate_asset_links(page).first.click()
        expect(page.locator("h1")).to_contain_text("P-4995")
        page.go_back()
        expect(search).to_have_value("p-499")
        expect(locate_asset_links(page)).to_have_count(10)


def test_the_asset_view_shows_causes_signals_history_and_chart(page):
    source = StubStatusSource([views.create_alarmed_asset("hot"), create_asset("calm")])
    source.history["pumps/hot"] = [Alarm("drift", NOW - 7000, (OVERHEAT_CAUSE,), NOW - 6400)]
    severities = [("pumps/hot", NOW - age, 3.0 if age < 200 else 0.2) for age in range(9000, 0, -5)]
    source.timeline.add_scores(views.create_scores(severities))
    with run_web_server(source) as server:
        page.goto(f"{server.url}/#/asset/pumps/hot")
        expect(page.locator(".active-alarm")).to_contain_text("70% of the alarm")
        rows = page.locator("#signals tbody tr")
        expect(rows.first.locator("td")).to_have_text(
            ["temperature", "81.5 °C", "62 °C", "59 to 65", "5 s", ""]
        )
        expect(rows.nth(2)).to_contain_text("blue")
        expect(rows.last).to_contain_text("not watched: counter")
        expect(page.locator("#history")).to_contain_text("drift, lasted 10 min")
        expect(page.locator("#siblings")).to_contain_text("ranks 1 of 2")
        expect(page.locator(".chart .high")).to_have_count(39)
        expect(page.locator(".chart .band")).to_have_count(1)
        page.get_by_text("How to answer it").click()
        page.get_by_role("link", name="3 h").click()
        expect(page.locator(".chart .band")).to_have_count(2)
        expect(page.get_by_text("ocsvm-monitor relearn pumps/hot")).to_be_visible()


def test_escalations_and_a_severity_of_millions_are_legible(page):
    alarm = Alarm("anomaly", NOW - 200, (OVERHEAT_CAUSE,), escalations=2)
    assets = [
        views.create_alarmed_asset("a", 900.0),
        views.create_alarmed_asset("b", 2.5e6, alarms=(alarm,)),
    ]
    source = StubStatusSource([*assets, views.create_alarmed_asset("c", 40_000.0)])
    severities = [("pumps/b", NOW - age, 2.5e6 if age < 200 else 0.5) for age in range(800, 0, -5)]
    source.timeline.add_scores(views.create_scores(severities))
    with run_web_server(source) as server:
        page.goto(server.url)
        expect(locate_asset_links(page)).to_have_text(["pumps/b", "pumps/c", "pumps/a"])
        expect(page.locator(".meter")).to_have_text(["2.5e+6", "40,000", "900"])
        widths = [bar.bounding_box()["width"] for bar in page.locator(".meter .high").all()]
        assert widths[0] > widths[1] + 2 > widths[2] + 4
        expect(page.locator("#fleet .badge")).to_have_text(["alarm", "escalated", "alarm", "alarm"])
        expect(page.locator("#fleet tbody tr").first).to_contain_text("escalated 2 times")
        locate_asset_links(page).first.click()
        expect(page.locator(".active-alarm h2")).to_contain_text("escalated 2 times")
        expect(page.locator("#history")).to_contain_text("still active, escalated 2 times")
        healthy, faulty = (
            float(page.locator(f".chart .{style}").first.get_attribute("height"))
            for style in ("low", "high")
        )
        assert healthy / faulty == pytest.approx(0.5 * 0.25)


def test_close_values_are_shown_with_enough_digits_to_differ(page):
    source = StubStatusSource([create_asset("a")])
    source.signals["pumps/a"] = [replace(SIGNALS[0], actual=50.0021, expected=50.001, spread=1e-4)]
    with run_web_server(source) as server:
        page.goto(f"{server.url}/#/asset/pumps/a")
        expect(page.locator("#signals")).to_contain_text("50.0021 A50.001 A")


def test_the_view_of_every_asset_state_fits_a_mobile_viewport(page):
    page.set_viewport_size({"width": 390, "height": 800})
    with run_web_server(StubStatusSource(create_plant())) as server:
        for status in create_plant():
            page.goto(f"{server.url}/#/asset/{status.name}")
            expect(page.locator("h1")).to_contain_text(status.name)
            expect(page.locator("main")).not_to_contain_text(re.compile("null|NaN|undefined|false"))
            assert page.locator("html").evaluate("root => root.scrollWidth") == 390
        page.goto(f"{server.url}/#/asset/pumps/nobody")
        expect(page.locator("main")).to_contain_text("There is no asset pumps/nobody.")


def test_the_link_in_the_metrics_opens_any_asset_and_names_are_not_parsed_as_html(page):
    source = StubStatusSource(
        views.create_assets_with_special_names(), views.create_status_with_problems()
    )
    for status in source.statuses:
        source.signals[status.name] = [replace(SIGNALS[0], signal=MARKUP, unit=MARKUP)]
    with run_web_server(source) as server:
        links = re.findall(r'url="([^"]*#/asset/[^"]*)"', http_get(f"{server.url}/metrics")[1])
        for link, name in zip(links, views.SPECIAL_NAMES, strict=True):
            page.goto(link)
            expect(page.locator("#reason")).to_have_js_property(
                "textContent", views.escape_with_backslashes(name)
            )
            expect(page.locator("#signals td").first).to_have_text(MARKUP)
            expect(page.locator("main img, main b")).to_have_count(0)
        for view in ("#/", "#/monitor"):
            page.goto(f"{server.url}/{view}")
            expect(page.locator("#fleet" if view == "#/" else "#dropped")).to_contain_text(MARKUP)
            expect(page.locator("main img, main b")).to_have_count(0)


def test_daemon_problems_are_shown(page):
    with run_web_server(StubStatusSource([], views.create_status_with_problems())) as server:
        page.goto(server.url)
        expect(page.locator("#problems")).to_contain_text("No space left on device")
        page.get_by_role("link", name="what has arrived").click()
        expect(page.locator("#subscriptions tbody tr").first).to_have_text(
            "fnas/#fansnever delivered"
        )
        expect(page.locator("#dropped tbody tr")).to_contain_text(["plant/P-9/telemetry"])
        expect(page.locator("#damaged")).to_contain_text("bad checksum")


def test_stale_data_is_dimmed_while_the_daemon_is_unreachable(page):
    with run_web_server(StubStatusSource(create_plant())) as server:
        page.goto(server.url)
        expect(locate_asset_links(page)).to_have_count(len(create_plant()))
    expect(page.locator("#problems")).to_contain_text("The monitor does not answer")
    expect(page.locator("main")).to_have_css("opacity", "0.4")
    with run_web_server(
        StubStatusSource([create_asset("back")]), listen=f"127.0.0.1:{server.port}"
    ):
        expect(locate_asset_links(page)).to_have_text(["pumps/back"])
        expect(page.locator("#problems")).to_be_empty()


@contextmanager
def run_proxy(server, prefix):
    class ProxyRequestHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            with build_opener(ProxyHandler({})).open(
                server.url + self.path[len(prefix) :]
            ) as response:
                self.send_response(response.status)
                for header in ("Content-Type", "Content-Security-Policy"):
                    self.send_header(header, response.headers[header])
                self.end_headers()
                self.wfile.write(response.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), ProxyRequestHandler) as proxy_server:
        threading.Thread(target=proxy_server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy_server.server_port}{prefix}/"
        finally:
            proxy_server.shutdown()


def test_behind_a_path_prefix_all_requests_use_the_prefix(page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    with (
        run_web_server(StubStatusSource(create_plant())) as server,
        run_proxy(server, "/hall/2") as url,
    ):
        page.goto(url)
        locate_asset_links(page).first.click()
        expect(page.locator("h1")).to_contain_text("pumps/hot")
    assert [address for address in requested_urls if not address.startswith(url)] == []


def test_a_cyclic_machine_shows_the_faulty_phase_over_its_healthy_band(page):
    press = PressHarness().feed_shots(200)
    cause = press.assert_detects_low_hold_pressure()
    detail = press.get_detail()
    source = StubStatusSource([detail.status])
    source.get_details = lambda _: [detail]
    with run_web_server(source) as server:
        page.goto(server.url)
        locate_asset_links(page).click()
        expect(page.locator(".active-alarm")).to_contain_text(f"inj_pressure {cause.part} is 4")
        expect(page.locator("#cycle")).to_contain_text("one reading per cycle of about 28 s")
        expect(page.locator("#cycle figure").first.locator("circle")).to_have_count(6)
