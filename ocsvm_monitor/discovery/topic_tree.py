"""Finds the levels of a topic tree that name assets, and writes patterns with placeholders."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ocsvm_monitor.discovery import vocabulary
from ocsvm_monitor.discovery.payload_shapes import PayloadShape

# A level can be the asset name only if at least this fraction of the topics have it.
MIN_DEPTH_COVERAGE = 0.8
# Two branches are the same machine type if their signal sets are at least this similar.
MIN_JACCARD_SIMILARITY = 0.5
# Bounds the pairwise comparison of branches.
MAX_COMPARED_BRANCHES = 50
LOCATION_PLACEHOLDERS = ("site", "area", "line", "cell")

# Maps a topic prefix to the signals below it, each as (topic suffix, field).
type _Branches = dict[tuple[str, ...], set[tuple[tuple[str, ...], str]]]


@dataclass
class Cluster:
    """Topics that one group can decode."""

    shapes: list[PayloadShape]
    patterns: list[str]
    name: str
    asset: str | None = None
    """The name of the only asset, if no topic level is a placeholder for it."""
    include: list[str] | None = None


def cluster_shapes(shapes: Sequence[PayloadShape]) -> list[Cluster]:
    """All `shapes` must have the same decoding options."""
    trees = defaultdict(list)
    for shape in shapes:
        # `line1/...` and `line2/...` are one tree. No placeholder matches an empty level.
        root = re.sub(r"\d+", "0", shape.levels[_get_root_index(shape)])
        empty_indices = tuple(index for index, level in enumerate(shape.levels) if not level)
        trees[root, empty_indices].append(shape)
    if shapes[0].has_asset_in_payload:
        return [cluster for tree in trees.values() for cluster in _create_gateway_clusters(tree)]
    partitions = [
        partition for tree in trees.values() for partition in _partition_by_asset_depth(tree)
    ]
    # Trees whose root level is the asset name are merged into one cluster.
    root_shapes = [shape for depth, tree in partitions if depth == 0 for shape in tree]
    deeper = [
        (depth, similar_shapes)
        for depth, tree in partitions
        if depth
        for similar_shapes in _partition_by_machine_type(tree, depth)
    ]
    return [_create_cluster(depth, tree) for depth, tree in [*deeper, (0, root_shapes)] if tree]


def _partition_by_machine_type(tree: list[PayloadShape], depth: int) -> list[list[PayloadShape]]:
    """Separates topic prefixes with unlike signals, such as `plant/pumps` and `plant/ovens`."""
    shapes_by_prefix = defaultdict(list)
    for shape in tree:
        shapes_by_prefix[shape.levels[:depth]].append(shape)
    partitions: list[tuple[set[Any], list[PayloadShape]]] = []
    for shapes in shapes_by_prefix.values():
        signals = {(shape.levels[depth + 1 :], field) for shape in shapes for field in shape.fields}
        for other_signals, members in partitions:
            if _are_similar(signals, other_signals):
                members += shapes
                break
        else:
            partitions.append((signals, shapes))
            if len(partitions) > MAX_COMPARED_BRANCHES:
                return [tree]
    return [members for _, members in partitions]


def _are_similar(signals: set[Any], other_signals: set[Any]) -> bool:
    return len(signals & other_signals) >= MIN_JACCARD_SIMILARITY * len(signals | other_signals)


def _get_root_index(shape: PayloadShape) -> int:
    return next((index for index, level in enumerate(shape.levels) if level), 0)


def _count_candidate_levels(shape: PayloadShape) -> int:
    """Counts the levels that could name the asset. A bare value needs one for its signal."""
    level_count = len(shape.levels)
    while level_count > 1 and vocabulary.is_message_type_level(shape.levels[level_count - 1]):
        level_count -= 1
    if shape.is_bare:
        is_suffixed = vocabulary.normalize_name(shape.levels[-1]) in vocabulary.VALUE_LEVELS
        if is_suffixed and level_count > 2:
            level_count -= 1
        return min(level_count, len(shape.levels) - 1)
    return level_count


def _partition_by_asset_depth(tree: list[PayloadShape]) -> Iterator[tuple[int, list[PayloadShape]]]:
    """Yields (asset depth, topics that have that level), repeating for the remaining topics."""
    known_depth = vocabulary.ASSET_DEPTH_BY_ROOT.get(tree[0].levels[0])
    if known_depth is not None and (known_depth >= 0 or not tree[0].is_bare):
        shapes_by_depth = defaultdict(list)
        for shape in tree:
            shapes_by_depth[known_depth % len(shape.levels)].append(shape)
        yield from shapes_by_depth.items()
        return
    while tree:
        depth = _find_asset_depth(tree)
        # Numbered objects with similar fields below the asset level are assets with a longer path.
        nested = [
            shape
            for shape in tree
            if not shape.is_bare
            and _count_candidate_levels(shape) > depth + 1
            and vocabulary.is_identifier_like(shape.levels[depth + 1])
            and not vocabulary.is_identifier_like(shape.levels[depth])
        ]
        if 1 < len(nested) < len(tree) and (nested_depth := _find_asset_depth(nested)) > depth:
            nested_topics = {s.topic for s in nested if _count_candidate_levels(s) > nested_depth}
            yield nested_depth, [shape for shape in tree if shape.topic in nested_topics]
            tree = [shape for shape in tree if shape.topic not in nested_topics]
            continue
        candidates = [shape for shape in tree if _count_candidate_levels(shape) > depth] or tree
        yield depth, candidates
        if candidates is tree:
            return
        tree = [shape for shape in tree if _count_candidate_levels(shape) <= depth]


def _find_asset_depth(tree: list[PayloadShape]) -> int:
    level_counts = sorted(map(_count_candidate_levels, tree))
    fallback = None
    depth_limit = level_counts[int((1 - MIN_DEPTH_COVERAGE) * len(level_counts) + 1e-9)]
    for depth in reversed(range(depth_limit)):
        candidates = [shape for shape in tree if _count_candidate_levels(shape) > depth]
        names = {shape.levels[depth] for shape in candidates}
        if all(not name or vocabulary.is_message_type_level(name) for name in names):
            continue
        branches: _Branches = defaultdict(set)
        for shape in candidates:
            suffix = shape.levels[depth + 1 :]
            branches[shape.levels[: depth + 1]] |= {(suffix, field) for field in shape.fields}
        is_bare = candidates[0].is_bare
        is_numbered = 2 * sum(map(vocabulary.is_identifier_like, names)) > len(names)
        if (is_numbered and (is_bare or len(names) > 1)) or _has_similar_branches(branches):
            return depth
        if fallback is None and (
            not is_bare or len(candidates) > len(branches) or len(candidates) == 1
        ):
            fallback = depth
    return _get_root_index(tree[0]) if fallback is None else fallback


def _has_similar_branches(branches: _Branches) -> bool:
    """Whether most branches have a differently named branch with similar signals."""
    compared = list(branches.items())[:MAX_COMPARED_BRANCHES]
    similar_count = sum(
        any(
            path[-1] != other_path[-1] and _are_similar(signals, other_signals)
            for other_path, other_signals in compared
        )
        for path, signals in compared
    )
    return 2 * similar_count > len(compared)


def _create_cluster(depth: int, tree: list[PayloadShape]) -> Cluster:
    prefix = _create_prefix_levels(tree, depth)
    literal_levels = [level for level in prefix if _is_literal_level(level)]
    name = next((level for level in reversed(literal_levels) if len(level) > 2), "")
    name = name or "".join(literal_levels[-1:])
    roots = {shape.levels[depth] for shape in tree}
    if depth == 0 and len(roots) == 1:
        # A wildcard for the root would subscribe to much of the broker for one asset.
        root = roots.pop()
        patterns = [
            "/".join((to_literal_level(root), *suffix))
            for suffix in _create_suffix_patterns(tree, depth)
        ]
        return Cluster(tree, patterns, root, asset=root or "asset")
    include = None
    if depth > 1 and vocabulary.ASSET_DEPTH_BY_ROOT.get(prefix[0]) == -1:
        # The device name contains slashes. `include` excludes other devices' `NAME/set` topics.
        prefix[1:] = (f"{{level{index}}}" for index in range(1, depth))
        include = sorted({"/".join((*shape.levels[1:depth], "*")) for shape in tree})
    patterns = [
        "/".join((*prefix, "{asset}", *suffix)) for suffix in _create_suffix_patterns(tree, depth)
    ]
    return Cluster(tree, patterns, name, include=include)


def _create_gateway_clusters(tree: list[PayloadShape]) -> Iterator[Cluster]:
    """For payloads that name their assets. Varying topic levels disambiguate equal names."""
    shapes_by_depth = defaultdict(list)
    for shape in tree:
        shapes_by_depth[len(shape.levels)].append(shape)
    for depth, shapes in shapes_by_depth.items():
        levels = _create_prefix_levels(shapes, depth)
        yield Cluster(shapes, ["/".join(levels)], next(filter(_is_literal_level, levels), ""))


def _create_prefix_levels(tree: list[PayloadShape], depth: int) -> list[str]:
    levels = []
    placeholders = iter(LOCATION_PLACEHOLDERS)
    for index in range(depth):
        names = {shape.levels[index] for shape in tree}
        if len(names) == 1:
            levels.append(to_literal_level(names.pop()))
        else:
            levels.append("{" + next(placeholders, f"level{index + 1}") + "}")
    return levels


def _create_suffix_patterns(tree: list[PayloadShape], depth: int) -> list[tuple[str, ...]]:
    """Returns the patterns for the levels below the asset."""
    observed_suffixes = {shape.levels[depth + 1 :] for shape in tree}
    if not tree[0].is_bare and len(observed_suffixes) == 1:
        return [tuple(map(to_literal_level, observed_suffixes.pop()))]
    suffixes = {_create_suffix_pattern(levels) for levels in observed_suffixes}
    prefixes = {suffix[:-1] for suffix in suffixes if suffix[-1:] == ("{signal...}",)}
    if () in prefixes or sum(suffix[:1] == ("{signal}",) for suffix in suffixes) > 1:
        return [(), ("{signal...}",)] if () in suffixes else [("{signal...}",)]
    return sorted(
        suffix
        for suffix in suffixes
        if not any(
            suffix[: len(prefix)] == prefix and suffix != (*prefix, "{signal...}")
            for prefix in prefixes
        )
    )


def _create_suffix_pattern(levels: tuple[str, ...]) -> tuple[str, ...]:
    """Excludes levels such as `sensor` and `state` in `sensor/NAME/state` from the signal name."""
    if not levels:
        return ()
    start = 0
    while (
        start < len(levels) - 1
        and vocabulary.normalize_name(levels[start]) in vocabulary.MESSAGE_TYPE_LEVELS
    ):
        start += 1
    rest = levels[start + 1 :]
    if levels[start] and all(
        vocabulary.normalize_name(level) in vocabulary.VALUE_LEVELS for level in rest
    ):
        return (*levels[:start], "{signal}", *rest)
    return (*levels[:start], "{signal...}")


def to_literal_level(level: str) -> str:
    """Returns `level`, or the wildcard "+" if a pattern cannot contain it literally."""
    return level if level.isprintable() and level != "*" and not set("{}+#") & set(level) else "+"


def _is_literal_level(level: str) -> bool:
    return bool(level) and level != "+" and not level.startswith("{")
