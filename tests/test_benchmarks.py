"""The benchmarks' imports and patch targets exist. A full run is too slow to detect a rename."""

import importlib
import pkgutil

import pytest

import bench
from bench import ablation


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(bench.__path__)])
def test_the_benchmark_module_can_be_imported(name):
    importlib.import_module(f"bench.{name}")


@pytest.mark.parametrize("variant", ablation.VARIANTS)
def test_the_patch_targets_of_the_ablation_variant_exist(variant):
    ablation.call_with_patches(variant, lambda: None)
