"""The settings of one replay: the config or the defaults, overridden by command-line options."""

import math
from collections.abc import Callable
from typing import Any

from ocsvm_monitor.config.settings import Asset, Group, Settings
from ocsvm_monitor.config.units import Span
from ocsvm_monitor.errors import InputError

DEFAULT_GROUP = "replay"


def build_replay_settings(
    config: Settings | None, group: str | None, learn: Span | None, *, frozen: bool
) -> Settings:
    """If `group` is not None, the other groups are removed."""
    if config is None and group is not None:
        raise InputError("--group names a group of a config: add --config")
    config = config or Settings(groups={DEFAULT_GROUP: Group()})
    if group is not None and group not in config.groups:
        raise InputError(f"--group: the config has no {group!r}, only {', '.join(config.groups)}")
    changes: dict[str, Any] = {"refit_every": Span(seconds=math.inf)} if frozen else {}
    groups = {
        name: group_settings
        for name, group_settings in config.groups.items()
        if group in (None, name)
    }
    config = config.model_copy(update={"groups": groups})
    return _override_section(
        config, "baseline", lambda asset: changes | _get_learn_changes(asset, learn)
    )


def override_margin(settings: Settings, margin: float) -> Settings:
    """Set `alarm.margin` for every group and asset."""
    return _override_section(settings, "alarm", lambda _: {"margin": margin})


def _override_section(
    settings: Settings, section: str, get_changes: Callable[[Asset], dict[str, Any]]
) -> Settings:
    def override[AssetT: Asset](asset: AssetT) -> AssetT:
        changed = getattr(asset, section).model_copy(update=get_changes(asset))
        return asset.model_copy(update={section: changed})

    groups = {}
    for name, group in settings.groups.items():
        assets = {key: override(asset) for key, asset in group.assets.items()}
        groups[name] = override(group).model_copy(update={"assets": assets})
    return settings.model_copy(update={"groups": groups})


def _get_learn_changes(asset: Asset, learn: Span | None) -> dict[str, Any]:
    if learn is None:
        return {}
    # An explicit reading count in --learn overrides a larger `min_readings`.
    if learn.readings and learn.readings < asset.baseline.min_readings:
        return {"learn": learn, "min_readings": learn.readings}
    return {"learn": learn}
