"""Locates the running daemon through its config, even if other keys have become invalid."""

import os
from pathlib import Path
from typing import Any, Literal

import click

from ocsvm_monitor.errors import InputError
lazy from ocsvm_monitor.config.load import load_settings, load_single_key
lazy from ocsvm_monitor.config.settings import Settings
lazy from ocsvm_monitor.daemon.control import protocol


def load_connection_settings(config: Path, key: Literal["http", "control_socket"]) -> Settings:
    """If the config is invalid, only `key` in the result is guaranteed to match the file."""
    try:
        return load_settings(config)
    except InputError:
        if (settings := load_single_key(config, key)) is None:
            raise
    click.echo(f"Warning: {config} has errors, which `check` lists. Going on.", err=True)
    return settings


def send_request(
    command: str, config: Path, asset: str, reason: str, **fields: Any
) -> protocol.Reply:
    path = load_connection_settings(config, "control_socket").control_socket
    assert path
    sudo_user = os.environ.get("SUDO_USER", "")
    request = protocol.Request(command, asset, reason=reason, sudo_user=sudo_user, **fields)
    return protocol.send_request(path, request)
