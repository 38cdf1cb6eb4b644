"""Shared by the benchmarks: a command line that selects parts, Markdown tables, and targets."""

import argparse
import math
import sys
from contextlib import contextmanager
from typing import NamedTuple


class Target(NamedTuple):
    """The required range of `result[key]`, and its format in a table."""

    heading: str
    key: str
    format_spec: str
    minimum: float = -math.inf
    maximum: float = math.inf

    def format_value(self, result):
        return format(result[self.key], self.format_spec)

    def format_range(self):
        bounds = (("≥", self.minimum), ("≤", self.maximum))
        return ", ".join(
            f"{sign} {bound:{self.format_spec}}" for sign, bound in bounds if math.isfinite(bound)
        )

    def is_met(self, result):
        return self.minimum <= result[self.key] <= self.maximum


def list_misses(checks):
    """`checks` are pairs of a Target and its result."""
    return [
        f"{target.heading} is {target.format_value(result)}, expected {target.format_range()}"
        for target, result in checks
        if not target.is_met(result)
    ]


def check_targets(checks):
    """Prints each target that has a bound, and exits with 1 if any is missed."""
    print_heading("Figure", "Measured", "Target", "")
    for target, result in checks:
        if bounds := target.format_range():
            outcome = "met" if target.is_met(result) else "MISSED"
            print_row(target.heading, target.format_value(result), bounds, outcome)
    if misses := list_misses(checks):
        sys.exit(f"\nMissed: {'; '.join(misses)}")


def create_parser(description, **parts):
    """`parts` maps command-line names to functions, whose docstrings provide the help text."""
    lines = [f"  {name:12} {part.__doc__.splitlines()[0]}" for name, part in parts.items()]
    parser = argparse.ArgumentParser(
        description=description,
        epilog="\n".join(["parts:", *lines]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help="any of those below; default: all")
    parser.set_defaults(part_functions=parts)
    return parser


def run_parts(parser):
    options = parser.parse_args()
    if unknown := set(options.parts) - set(options.part_functions):
        parser.error(
            f"no such part: {', '.join(unknown)}. There are {', '.join(options.part_functions)}"
        )
    with exit_on_interrupt():
        for name in options.parts or options.part_functions:
            print(f"\n## {name}: {options.part_functions[name].__doc__.splitlines()[0]}")
            options.part_functions[name](options)


@contextmanager
def exit_on_interrupt():
    try:
        yield
    except KeyboardInterrupt:
        sys.exit("Interrupted")


def filter_rows(rows, word):
    """Returns the rows whose name contains `word`. Exits if there is none."""
    if not (selected := {name: row for name, row in rows.items() if word in name}):
        sys.exit(f"No row name contains {word!r}. The names are: {'; '.join(rows)}")
    return selected


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")
