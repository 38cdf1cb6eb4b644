"""Fault classification in the daemon: commands, crashes, events, metrics, status and the page."""

import json
from pathlib import Path

from playwright.sync_api import expect

from tests.daemon.harness import DaemonHarness, subscribe_to_topic
from tests.daemon.web.views import MARKUP


def is_classified_as(harness, asset, fault, source="model"):
    return harness.get_value("ocsvm_fault_info", asset, fault=fault, source=source) == 1


def clear_alarm(harness, asset):
    harness.send_readings(asset, 100)
    harness.wait_until(lambda: not harness.has_active_alarm(asset))


def test_a_label_survives_a_crash_and_classifies_a_sibling_alarm(tmp_path, broker, page):
    mqtt = {"url": broker.url, "events_topic": "monitor/{asset}/alarm"}
    with DaemonHarness(tmp_path, broker, mqtt=mqtt).run_daemon() as harness:
        harness.learn_baseline("p1")
        harness.learn_baseline("p2")
        harness.raise_alarm("p1")
        clear_alarm(harness, "p1")
        harness.run_cli("shelve", "pumps/p1", "1h")  # its reply confirms that the asset is saved
        harness.kill_and_restart()
        harness.run_cli("name-fault", "pumps/p1", MARKUP, "--reason", "found on opening")
        harness.kill_and_restart()
        record = json.loads(
            (harness.state_directory / "commands.jsonl").read_text().splitlines()[-1]
        )
        assert (record["argument"], record["reason"]) == (MARKUP, "found on opening")

        with subscribe_to_topic(broker, "monitor/p2/alarm") as received:
            harness.raise_alarm("p2")
            harness.wait_until(lambda: is_classified_as(harness, "p2", MARKUP))
            assert f"[looks like {MARKUP}]" in harness.run_cli("status")
            assert f"[named {MARKUP}]" in harness.run_cli("status", "pumps/p1")
            page.goto(f"http://127.0.0.1:{harness.monitor.port}/")
            expect(page.locator("#fleet .fault")).to_have_text(f"Looks like {MARKUP}")
            page.locator("#fleet a.asset").first.click()
            expect(page.locator(".active-alarm .fault")).to_have_text(f"Looks like {MARKUP}")
            clear_alarm(harness, "p2")
            harness.wait_until(lambda: len(received) == 3)
        assert [(event["event"], event["fault"]) for _, event, _ in received] == [
            ("raised", None),
            ("named", MARKUP),
            ("cleared", MARKUP),
        ]
        assert "sklearn" not in Path(f"/proc/{harness.monitor.process.pid}/maps").read_text()

        assert "Undid name-fault" in harness.run_cli("rollback", "pumps/p1")
        harness.kill_and_restart()
        assert "no label" in harness.run_cli("name-fault", "pumps/p1", "--list")
        assert "Give one of" in harness.run_cli("name-fault", "pumps/p1", exit_code=2)


def test_without_the_extra_the_label_is_kept_until_it_is_installed(tmp_path, broker):
    import_blocker = tmp_path / "site" / "sitecustomize.py"
    import_blocker.parent.mkdir()
    import_blocker.write_text("import sys\nsys.modules['sklearn'] = None\n")
    install_hint = "pip install 'ocsvm-monitor[naming]'"
    with DaemonHarness(tmp_path, broker).run_daemon(
        {"PYTHONPATH": str(import_blocker.parent)}
    ) as harness:
        harness.learn_baseline("p1")
        harness.learn_baseline("p2")
        harness.raise_alarm("p1")
        assert install_hint in harness.run_cli("name-fault", "pumps/p1", "blocked")
        harness.wait_until(lambda: install_hint in harness.monitor.read_log())
        harness.raise_alarm("p2")
        assert is_classified_as(harness, "p1", "blocked", "operator")
        assert not is_classified_as(harness, "p2", "blocked")
        harness.monitor.stop()
        import_blocker.unlink()
        harness.start()
        harness.wait_until(lambda: is_classified_as(harness, "p2", "blocked"))


def test_a_damaged_classifier_is_trained_again_from_the_labels(harness):
    harness.learn_baseline("p1")
    harness.raise_alarm("p1")
    harness.run_cli("name-fault", "pumps/p1", "blocked")
    harness.wait_until(lambda: harness.read_parts("pumps/").get("classifier"))
    clear_alarm(harness, "p1")
    harness.monitor.stop()
    harness.truncate_part("pumps/", "classifier")
    harness.start()
    harness.raise_alarm("p1")
    harness.wait_until(lambda: is_classified_as(harness, "p1", "blocked"))
    assert harness.get_value("ocsvm_state_damaged_files") == 1
