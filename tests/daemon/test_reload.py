"""Config reloads on SIGHUP."""

from bench import servers


def create_group_renamer(old, new):
    return lambda settings: settings["groups"].update({new: settings["groups"].pop(old)})


def test_an_invalid_config_leaves_the_previous_one_active(harness):
    harness.learn_baseline("p1")
    valid_config = harness.config_path.read_text()
    for invalid_config, expected_text in [
        (valid_config.replace("baseline", "baselin"), "line"),
        ("groups: [", "line"),
        (valid_config.replace("monitor-state", "elsewhere"), "state_dir needs a restart"),
        (
            valid_config.replace("mqtt:\n", "mqtt:\n  username: a\n  password_file: absent\n"),
            "absent",
        ),
    ]:
        harness.config_path.write_text(invalid_config)
        assert not harness.reload_config()
        assert expected_text in harness.monitor.read_log().rpartition("NOT reloaded")[2]
    harness.raise_alarm("p1")
    harness.config_path.write_text(valid_config)
    assert harness.reload_config()
    assert harness.has_active_alarm("p1")


def test_a_valid_config_keeps_models_and_the_connection_and_updates_subscriptions(harness):
    harness.learn_baseline("p1")
    fit_time = harness.get_value("ocsvm_last_fit_timestamp_seconds", "p1")
    harness.edit_config(lambda settings: settings["groups"].update(fans={"topic": "fans/{asset}"}))
    harness.edit_config(lambda settings: settings["groups"]["pumps"].update(alarm={"margin": 3}))
    assert harness.reload_config()
    harness.wait_until(harness.monitor.is_ready)
    harness.broker.publish([("fans/f1", {"speed": 1})])
    harness.wait_until(
        lambda: harness.get_value("ocsvm_messages_received_total", group="fans") == 1
    )
    assert harness.get_value("ocsvm_last_fit_timestamp_seconds", "p1") == fit_time
    assert harness.monitor.read_log().count("Connected to") == 1

    # A filter that is removed while the daemon is stopped is also unsubscribed.
    harness.monitor.stop()
    harness.edit_config(lambda settings: settings["groups"].pop("fans"))
    harness.start()
    harness.send_readings("p1", 1)
    harness.broker.publish([("fans/f1", {"speed": 1})])
    harness.send_readings("p1", 1)
    assert not harness.get_value("ocsvm_messages_dropped_total", reason="unmatched_topic")


def test_a_typo_in_a_group_name_loses_no_state(harness):
    harness.learn_baseline("p1")
    harness.raise_alarm("p1")
    harness.send_readings("p2", 200)
    progress = harness.get_value("ocsvm_baseline_progress_ratio", "p2")
    assert 0 < progress < 1
    for should_restart in (False, True):
        harness.edit_config(create_group_renamer("pumps", "pumsp"))
        assert harness.reload_config()
        assert harness.get_value("ocsvm_asset_info", group="pumps") is None
        assert (
            "NO LONGER WATCHED: 2 assets of pumps, 1 of them in alarm" in harness.monitor.read_log()
        )
        if should_restart:
            harness.monitor.stop()
            harness.start()
        harness.edit_config(create_group_renamer("pumsp", "pumps"))
        assert harness.reload_config()
        assert harness.has_active_alarm("p1")
        assert harness.get_value("ocsvm_baseline_progress_ratio", "p2") >= progress


def test_a_changed_broker_url_reconnects(harness):
    with servers.run_mosquitto(harness.directory) as other:
        harness.edit_config(lambda settings: settings["mqtt"].update(url=other.url))
        assert harness.reload_config()
        harness.wait_until(harness.monitor.is_ready)
        harness.broker = other
        harness.send_readings("p1", 5)
        assert harness.get_received_count() == 5


def test_check_lists_assets_that_would_relearn_and_a_reload_keeps_the_alarm(harness):
    harness.learn_baseline("p1")
    harness.raise_alarm("p1")
    running = {"signal": "flow", "above": 10}
    harness.edit_config(lambda settings: settings["groups"]["pumps"].update(running=running))
    assert "learn again" not in harness.run_cli("check")
    assert harness.reload_config()
    harness.send_readings("p1", 50, is_faulty=True)
    harness.wait_until(lambda: harness.is_in_state("watching", "p1"))
    harness.edit_config(
        lambda settings: settings["groups"]["pumps"].update(reading={"every": "10s"})
    )
    assert "pumps/p1  since reading changed" in harness.run_cli("check")
    assert harness.reload_config()
    assert harness.has_active_alarm("p1")
    assert harness.get_value("ocsvm_alarms_total", "p1", kind="anomaly") == 1
