"""The identity of an asset. Users and storage keys use its text form, GROUP/ASSET."""

from typing import NamedTuple, Self


class AssetId(NamedTuple):
    group: str
    asset: str
    """May contain slashes. Empty if the parsed text names only a group."""

    @classmethod
    def parse(cls, name: str) -> Self:
        group, _, asset = name.partition("/")
        return cls(group, asset)

    def __str__(self) -> str:
        return f"{self.group}/{self.asset}"
