"""`check` rejects the secrets that the daemon rejects."""

import os

import pytest
from click.testing import CliRunner

from bench import servers
from ocsvm_monitor.cli import check


@pytest.fixture
def run_check(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "CREDENTIAL_STORE", str(tmp_path / "credstore"))
    monkeypatch.setattr(os, "environ", os.environ.copy())
    os.environ.pop("CREDENTIALS_DIRECTORY", None)

    def invoke_check(**mqtt):
        groups = {"pumps": {"topic": "plant/{asset}"}}
        config = servers.write_config(tmp_path, "mqtts://127.0.0.1:1", groups, mqtt=mqtt)
        return CliRunner().invoke(check.check, ["--config", str(config)])

    return invoke_check


@pytest.mark.parametrize(
    ("mqtt", "key"),
    [
        ({"username": "monitor", "password_file": "absent"}, "mqtt.password_file"),
        ({"tls": {"ca_file": "absent"}}, "mqtt.tls.ca_file"),
        ({"tls": {"cert_file": "absent"}}, "mqtt.tls.cert_file"),
    ],
)
def test_a_missing_secret_is_an_error(run_check, mqtt, key):
    assert key in str(run_check(**mqtt).exception)


def test_the_credential_store_is_used_only_outside_the_service(run_check, tmp_path):
    (tmp_path / "credstore").mkdir()
    (tmp_path / "credstore" / "password").write_text("secret")
    assert run_check(username="monitor", password_file="password").exit_code == 0
    os.environ["CREDENTIALS_DIRECTORY"] = str(tmp_path / "copied-at-start")
    assert run_check(username="monitor", password_file="password").exit_code != 0
