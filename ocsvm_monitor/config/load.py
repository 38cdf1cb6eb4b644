"""Loads settings from a config file and makes every path absolute. Reads no secrets."""

import os
import re
from difflib import get_close_matches
from pathlib import Path

from ocsvm_monitor.config.document import Diagnostic, YamlSyntaxError, read_document
from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.config.validation import MAX_DIAGNOSTICS, validate_document
from ocsvm_monitor.errors import InputError

MAX_FILE_BYTES = 4 * 2**20
SERVICE_RUNTIME_DIRECTORY = Path("/run/ocsvm-monitor")


def load_settings(path: Path, *, require_topics: bool = True) -> Settings:
    """Raises one InputError that lists all errors. Topics are optional if not required."""
    return parse_settings(_read_config_text(path), path, require_topics=require_topics)


def load_single_key(path: Path, key: str) -> Settings | None:
    """Load one top-level key of an invalid config. None if the errors may affect `key`."""
    text = _read_config_text(path)
    key_blocks = re.findall(rf"^{key} *:.*(?:\n(?:[ \t#].*|\r)?$)*", text, re.MULTILINE)
    # A misspelt or misplaced key must not fall back to the default, which may be another daemon's.
    keys = re.findall(r"\b(\w+)[\"']? *:(?!//)", re.sub(r"#.*", "", text))
    if not key_blocks and get_close_matches(key, set(map(str.lower, keys)), cutoff=0.75):
        return None
    if key == "http" and "listen" in keys and "listen" not in "".join(key_blocks):
        return None
    try:
        document = read_document("\n".join(key_blocks))
    except YamlSyntaxError:
        return None
    result = validate_document(document, require_topics=False)
    return _resolve_paths(result, path.absolute()) if isinstance(result, Settings) else None


def _read_config_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB: is it the config?")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8: save the file as that") from None


def parse_settings(text: str, path: Path, *, require_topics: bool = True) -> Settings:
    """Like `load_settings`, from text. `path` is the base of relative paths, and is in errors."""
    try:
        result = validate_document(read_document(text), require_topics=require_topics)
    except YamlSyntaxError as error:
        result = [error.diagnostic]
    if isinstance(result, Settings):
        return _resolve_paths(result, path.absolute())
    raise InputError(_format_diagnostics(result, path))


def _format_diagnostics(diagnostics: list[Diagnostic], path: Path) -> str:
    lines = [
        f"{path}, line {diagnostic.line}: {diagnostic.message}"
        for diagnostic in diagnostics[:MAX_DIAGNOSTICS]
    ]
    if len(diagnostics) > 1:
        count = len(lines) if len(diagnostics) < MAX_DIAGNOSTICS else f"the first {len(lines)}"
        lines.insert(0, f"{count} errors in the config")
    return "\n".join(lines)


def _resolve_paths(settings: Settings, config_path: Path) -> Settings:
    def resolve_path(path: Path | None) -> Path | None:
        # Path.expanduser raises for an unknown user; os.path.expanduser keeps the name.
        return path and config_path.parent / os.path.expanduser(path)  # noqa: PTH111

    def resolve_credential(path: Path | None) -> Path | None:
        directory = os.environ.get("CREDENTIALS_DIRECTORY")
        return (
            directory / path
            if path and directory and (directory / path).exists()
            else resolve_path(path)
        )

    mqtt = settings.mqtt
    tls = mqtt.tls.model_copy(update={key: resolve_credential(path) for key, path in mqtt.tls})
    mqtt = mqtt.model_copy(
        update={"password_file": resolve_credential(mqtt.password_file), "tls": tls}
    )
    return settings.model_copy(
        update={
            "mqtt": mqtt,
            "state_dir": resolve_path(settings.state_dir)
            or _get_default_state_directory(config_path),
            "control_socket": resolve_path(settings.control_socket)
            or _get_default_socket_path(config_path),
        }
    )


def _get_user_state_directory() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "ocsvm-monitor"


def _get_default_state_directory(config_path: Path) -> Path:
    service_directories = os.environ.get("STATE_DIRECTORY")
    return (
        Path(service_directories.split(":")[0])
        if service_directories
        else _get_user_state_directory() / config_path.stem
    )


def _get_default_socket_path(config_path: Path) -> Path:
    """The daemon and the CLI must resolve the same path, whichever user runs them."""
    name = f"{config_path.stem}.sock"
    service_socket = SERVICE_RUNTIME_DIRECTORY / name
    if os.access(SERVICE_RUNTIME_DIRECTORY, os.W_OK) or os.access(service_socket, os.F_OK):
        return service_socket
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR")
    return (
        Path(runtime_directory) / "ocsvm-monitor"
        if runtime_directory
        else _get_user_state_directory()
    ) / name
