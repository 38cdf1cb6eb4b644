"""The compose files are consistent with each other and with the product. No container is run."""

import re

from bench import servers
from ocsvm_monitor.config.load import load_settings
from tests.deploy.files import DEPLOY_DIRECTORY, read_yaml

COMPOSE = read_yaml("compose.yaml")
SERVICES = COMPOSE["services"]


def get_internal_address(service):
    return f"{service}:{SERVICES[service]['ports'][0].rpartition(':')[2]}"


def test_all_mounted_and_copied_paths_exist():
    for service in SERVICES.values():
        for source in (volume.partition(":")[0] for volume in service["volumes"]):
            assert source in COMPOSE["volumes"] or (DEPLOY_DIRECTORY / source).exists(), source
    copies = re.findall(
        r"^COPY ([^-].*) \S+$", (DEPLOY_DIRECTORY / "Containerfile").read_text(), re.M
    )
    ignore_patterns = (DEPLOY_DIRECTORY / "Containerfile.dockerignore").read_text().split()
    assert copies
    for name in " ".join(copies).split():
        assert (servers.ROOT / name).exists()
        assert f"!{name}" in ignore_patterns


def test_ports_are_published_on_loopback_only():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])


def test_service_addresses_are_consistent():
    settings = load_settings(DEPLOY_DIRECTORY / "compose/config/monitor.yaml")
    assert settings.mqtt.url == f"mqtt://{get_internal_address('mosquitto')}"
    assert settings.http.listen.replace("0.0.0.0", "monitor") == get_internal_address("monitor")
    assert settings.http.allowed_hosts == ("monitor",)
    (job,) = read_yaml("compose/prometheus.yml")["scrape_configs"]
    assert job["static_configs"] == [{"targets": [get_internal_address("monitor")]}]
    (compose_source,) = read_yaml("compose/datasource.yml")["datasources"]
    (host_source,) = read_yaml("grafana/provisioning/datasources/ocsvm-monitor.yml")["datasources"]
    assert compose_source == host_source | {"url": f"http://{get_internal_address('prometheus')}"}
    (provider,) = read_yaml("grafana/provisioning/dashboards/ocsvm-monitor.yml")["providers"]
    mount = f"./grafana/dashboards:{provider['options']['path']}:ro"
    assert mount in SERVICES["grafana"]["volumes"]


def test_mosquitto_accepts_its_config(tmp_path):
    config = (
        (DEPLOY_DIRECTORY / "compose/mosquitto.conf").read_text().replace("listener 1883\n", "")
    )
    with servers.run_mosquitto(
        tmp_path, config.replace("/mosquitto/data", str(tmp_path))
    ) as broker:
        broker.publish([("plant/P-1/telemetry", {"flow": 1})])
    assert (tmp_path / "mosquitto.db").exists()
