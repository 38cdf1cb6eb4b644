import pandas as pd
import pytest
from click.testing import CliRunner

from ocsvm_monitor.cli.main import program


@pytest.fixture
def run_replay(tmp_path):
    """Run `replay` on a DataFrame or a file. The result has the scores file as `.scores`."""

    def run(data, *arguments, config=None, learn="600", exit_code=0):
        path, scores = tmp_path / "pump.csv", tmp_path / "scores.csv"
        if isinstance(data, pd.DataFrame):
            data.to_csv(path, index=False)
        else:
            path = data
        command = ["replay", path, "--scores", scores, *arguments]
        if learn:
            command += ["--learn", learn]
        if config:
            (tmp_path / "config.yaml").write_text(config)
            command += ["--config", tmp_path / "config.yaml"]
        result = CliRunner().invoke(program, list(map(str, command)), catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        result.scores = None if exit_code else pd.read_csv(scores)
        return result

    return run
