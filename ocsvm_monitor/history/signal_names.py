"""Maps a file's column and tag names to assets and signals, according to the group's settings."""

from collections import defaultdict

from ocsvm_monitor.config.patterns import compile_name_pattern
from ocsvm_monitor.config.settings import Asset, Group, Limits
from ocsvm_monitor.errors import InputError
from ocsvm_monitor.history.header import normalize_name, normalize_token, to_match_key
from ocsvm_monitor.history.tables import MAX_COLUMNS

LABEL_SIGNAL = 0
"""The label is stored as signal 0, and removed before scoring."""
EXCLUDED = -1
MAX_CASE_SENSITIVE_LENGTH = 2
"""Names up to this length are case-sensitive: P is power, and p is pressure."""

type Target = tuple[str | None, str]
"""(asset, signal). An asset of None means the asset of the row."""


class NameIndex:
    """Assigns indices to assets and signals in order of appearance."""

    def __init__(self, group: Group, limits: Limits) -> None:
        self.group, self.limits = group, limits
        self.assets: dict[str, int] = {}
        self.signals: dict[str, int] = {"": LABEL_SIGNAL}
        self._pattern = compile_name_pattern(group.name_pattern) if group.name_pattern else None
        settings_by_asset: list[tuple[str | None, Asset]] = [(None, group), *group.assets.items()]
        self._settings = [settings for _, settings in settings_by_asset]
        self._control_signals = {
            name
            for asset_settings in self._settings
            for name in asset_settings.get_control_signals()
        }
        declared = self._control_signals.union(
            *(asset_settings.signals for asset_settings in self._settings)
        )
        self._declared_by_key = {to_match_key(name): name for name in sorted(declared)}
        self._declared = declared
        self._canonical_by_cell: dict[str, str] = {}
        self._canonical_by_key = {_to_canonical_key(name): name for name in group.assets}
        self._targets_by_column: dict[str, list[Target]] = defaultdict(list)
        for asset, asset_settings in settings_by_asset:
            for name, signal in asset_settings.signals.items():
                shared = group.signals.get(name) if asset else None
                if signal.column and not (shared and shared.column == signal.column):
                    self._targets_by_column[normalize_name(signal.column).casefold()].append(
                        (asset, name)
                    )

    def canonicalize_name(self, cell: str) -> str:
        """Return the configured variant of the name in `cell`, or else the first variant seen."""
        if cell not in self._canonical_by_cell:
            name = normalize_name(cell)
            canonical = self._canonical_by_key.setdefault(_to_canonical_key(name), name)
            self._canonical_by_cell[cell] = name if name in self.group.assets else canonical
        return self._canonical_by_cell[cell]

    def resolve_targets(self, source: str) -> list[Target]:
        """Return the targets of a column or tag: none if `only` or `ignore` excludes it."""
        targets = self._targets_by_column.get(source.casefold()) or [self._split_name(source)]
        return [
            t
            for t in targets
            if self.group.is_signal_selected(t[1]) or t[1] in self._control_signals
        ]

    def _split_name(self, source: str) -> Target:
        parts = (self._pattern and self._pattern.match(source)) or {"signal": source}
        signal = parts.pop("signal")
        if signal not in self._declared:
            signal = self._declared_by_key.get(to_match_key(signal), signal)
        return "/".join(parts.values()) or None, signal

    def is_categorical(self, signal: str) -> bool:
        return signal in self._declared and any(s.is_categorical(signal) for s in self._settings)

    def register_asset(self, name: str) -> int:
        if name not in self.assets:
            if not name or not self.group.is_asset_included(name):
                return EXCLUDED
            if len(self.assets) == self.limits.assets:
                raise InputError(
                    f"it names more than {self.limits.assets:,} assets. Raise limits.assets in a"
                    " config, or pick some with include"
                )
            self.assets[name] = len(self.assets)
        return self.assets[name]

    def register_signal(self, name: str) -> int:
        if name not in self.signals and len(self.signals) > MAX_COLUMNS:
            raise make_signal_limit_error(f"it has over {MAX_COLUMNS:,} signals")
        return self.signals.setdefault(name, len(self.signals))


def _to_canonical_key(name: str) -> str:
    """Return the key shared by all variants of `name`. Historians are case-insensitive."""
    name = normalize_token(name)
    return name if len(name) <= MAX_CASE_SENSITIVE_LENGTH else name.casefold()


def make_signal_limit_error(problem: str) -> InputError:
    return InputError(
        f"{problem}. If their names hold the machine's, split them with name_pattern in a config;"
        " else leave some out with --ignore"
    )
