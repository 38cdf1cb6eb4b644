"""Reads the files under deploy/, and runs the programs that validate them."""

import subprocess

import yaml

from bench import servers

DEPLOY_DIRECTORY = servers.ROOT / "deploy"
RULES_PATH = DEPLOY_DIRECTORY / "prometheus" / "rules.yml"


def read_yaml(name):
    """Parses a YAML or JSON file under deploy/."""
    return yaml.safe_load((DEPLOY_DIRECTORY / name).read_text(encoding="utf-8"))


def run_checked(program, *arguments):
    """Asserts that `program` exits with 0, and returns its stdout and stderr."""
    command = [servers.find_program(program), *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr
