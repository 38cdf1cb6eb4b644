"""Converts an asset's cycle model to and from its stored record."""

from ocsvm_monitor.alignment.cycles.boundary import Boundary
from ocsvm_monitor.alignment.cycles.features import CycleModel
from ocsvm_monitor.alignment.cycles.profile import MAX_POINT_COUNT, MIN_POINT_COUNT, Profile
from ocsvm_monitor.engine.persistence import schema
from ocsvm_monitor.engine.persistence.codec import check_floats, require_valid


def store_cycle(model: CycleModel) -> schema.Cycle:
    boundary, profile = model.boundary, model.profile
    return schema.Cycle(
        boundary_signal=boundary.signal,
        level=boundary.level,
        hysteresis=boundary.hysteresis,
        is_falling=boundary.is_falling,
        signals=model.signals,
        rows_per_cycle=model.rows_per_cycle,
        skipped_seconds=model.skipped_seconds,
        profile=None
        if profile is None
        else schema.CycleProfile(
            duration=profile.duration,
            template=profile.template,
            sigma=profile.sigma,
            repeatability=profile.repeatability,
            is_rigid=profile.is_rigid,
            phases=list(map(list, profile.phases)),
        ),
    )


def restore_cycle(stored: schema.Cycle) -> CycleModel:
    require_valid(stored.rows_per_cycle >= 1, "number of rows per cycle")
    return CycleModel(
        Boundary(stored.boundary_signal, stored.level, stored.hysteresis, stored.is_falling),
        stored.signals,
        _restore_profile(stored.profile, len(stored.signals)) if stored.profile else None,
        stored.rows_per_cycle,
        stored.skipped_seconds,
    )


def _restore_profile(stored: schema.CycleProfile, width: int) -> Profile:
    point_counts = range(MIN_POINT_COUNT, MAX_POINT_COUNT + 1)
    template = check_floats(stored.template, "cycle template", point_counts, width)
    spans = [span for phases in stored.phases for span in phases]
    require_valid(
        stored.duration > 0
        and len(stored.phases) == width
        and all(0 <= start < end <= len(template) for start, end in spans),
        "cycle profile",
    )
    return Profile(
        stored.duration,
        template,
        check_floats(stored.sigma, "cycle sigma", *template.shape),
        check_floats(stored.repeatability, "cycle repeatability", width),
        stored.is_rigid,
        stored.phases,
    )
