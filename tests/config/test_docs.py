"""Checks the tables in the documentation against the settings."""

import re
from pathlib import Path

import yaml
from pydantic import TypeAdapter

from ocsvm_monitor.config.section import Section
from ocsvm_monitor.config.validation import iterate_keys
from ocsvm_monitor.ingest.drops import REASONS

ROOT = Path(__file__).parents[2]


def read_documented_defaults():
    """A table's keys are relative to the path in backticks that ends the preceding heading."""
    defaults, prefix = {}, ""
    for line in (ROOT / "docs/configuration.md").read_text(encoding="utf-8").splitlines():
        if line.startswith("#"):
            prefix = "".join(f"{path}." for path in re.findall(r"`(.+)`$", line))
        elif row := re.match(r"\| `([\w.]+)` \| (.*?) \|", line):
            defaults[prefix + row[1]] = row[2]
    return defaults


def test_every_key_is_documented_with_its_default():
    keys = dict(iterate_keys())
    leaf_keys = {key for key in keys if not any(other.startswith(f"{key}.") for other in keys)}
    documented = read_documented_defaults()
    assert documented.keys() == leaf_keys
    for key, documented_default in documented.items():
        field = keys[key]
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        assert not isinstance(default, Section)
        if literal := re.fullmatch(r"`([^`]*)`", documented_default):
            adapter = TypeAdapter(field.rebuild_annotation())
            assert adapter.validate_python(yaml.load(literal[1], yaml.BaseLoader)) == default, key
        else:
            assert default in (None, "", (), {}), key


def test_every_drop_reason_and_example_is_documented():
    page = (ROOT / "docs/payloads.md").read_text(encoding="utf-8")
    assert [reason for reason in REASONS if f"| `{reason}` |" not in page] == []
    linked = set(re.findall(r"config/sources/([\w-]+\.yaml)", page))
    assert linked == {path.name for path in (ROOT / "config/sources").iterdir()}
