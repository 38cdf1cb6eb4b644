"""The base class of config sections: immutability, cross-key validation and overrides."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, model_validator

type KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to a value."""
type Conflict = tuple[KeyPath, str]


class ConflictError(ValueError):
    """Values that are valid individually but not in combination."""

    def __init__(self, conflicts: list[Conflict]) -> None:
        super().__init__("; ".join(message for _, message in conflicts))
        self.conflicts = conflicts


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    RESET_ON_OVERRIDE: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """Per key, the inherited keys that are reset when an asset overrides that key's value."""

    def get_keys_reset_by(self, key: str) -> Iterable[str]:
        return self.RESET_ON_OVERRIDE.get(key, ())

    def find_conflicts(self) -> Iterator[Conflict]:
        return iter(())

    def find_inapplicable_keys(self, keys: Iterable[str], requirement: str) -> Iterator[Conflict]:
        """Yield a conflict for each of `keys` that is set, since `requirement` is not met."""
        for key in keys:
            if key in self.model_fields_set:
                yield (key,), f"this works only with {requirement}: set that, or remove {key}"

    @model_validator(mode="after")
    def _reject_conflicts(self) -> Self:
        if conflicts := list(self.find_conflicts()):
            raise ConflictError(conflicts)
        return self


def merge_overrides(base: Any, changes: Any) -> Any:
    """Merge unvalidated `changes` into validated `base`. Unchanged sections are not copied."""
    if not isinstance(changes, dict):
        return changes
    if isinstance(base, Section):
        reset_keys = {
            reset_key
            for key, value in changes.items()
            if key in type(base).model_fields and value not in (None, getattr(base, key))
            for reset_key in base.get_keys_reset_by(key)
        }
        base = {key: getattr(base, key) for key in base.model_fields_set - reset_keys}
    if not isinstance(base, dict):
        return changes
    return base | {key: merge_overrides(base.get(key), value) for key, value in changes.items()}
