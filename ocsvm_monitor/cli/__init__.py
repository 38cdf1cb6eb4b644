"""The command-line interface: argument parsing, output and exit codes.

May import every other package, but only lazily, so that `--help` loads neither numpy nor polars.
"""
