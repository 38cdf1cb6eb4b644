"""Writes state.tar.xz and healthy.model beside this file. It runs only on release 0.1.0:

    git worktree add ../format-1 c4e80f4
    PYTHONPATH=../format-1 python tests/storage/format_1/generate.py

The files stand for what users have on disk, so never regenerate them with a later release.
"""

import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import plant
from ocsvm_monitor.daemon.state.folder import Session, StateFolder
from ocsvm_monitor.naming.classifier import run_training
from ocsvm_monitor.naming.namer import Namer

from ocsvm_monitor.config.settings import Settings
from ocsvm_monitor.daemon.control.commands import carry_out
from ocsvm_monitor.daemon.control.protocol import Request
from ocsvm_monitor.engine import records
from ocsvm_monitor.engine.engine import Engine
from ocsvm_monitor.engine.views import PARTS, Now

NOW = Now(plant.EPOCH, 1000)
COMMANDS = {
    "pumps/healthy": [(0, "shelve", "300d")],
    "pumps/anomaly": [(plant.DAY // 2, "name-fault", "loose bolt")],
    "pumps/accepted": [(400, "mark-normal", "")],
    "pumps/pending": [(0, "mark-normal", "")],
}
"""Each with the number of readings that follow it."""


def reset_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=int(plant.EPOCH), deep=False)


def main():
    assert records.FORMAT_VERSION == 1
    engine = Engine(Settings.model_validate({"groups": plant.GROUPS}), inline_fits=True)
    namer, output_directory = Namer(), Path(__file__).parent
    for name, count in plant.READING_COUNTS.items():
        start = 0
        for remaining, command, argument in [*COMMANDS.get(name, []), (0, "", "")]:
            for first in range(start, count - remaining, plant.DAY):
                stop = min(first + plant.DAY, count - remaining)
                engine.feed_readings([plant.create_readings(name, first, stop)], NOW)
                namer.observe(engine.take())
            start = count - remaining
            if command:
                request = Request(command, name, argument)
                namer.observe(carry_out(engine, namer, request, NOW).output)
    while request := namer.next_training(0):
        namer.install(request, run_training(request), 0)
    namer.advance()
    assets = {name: {part: engine.dump(name, part) for part in PARTS} for name in engine.names()}
    for name in namer.journal.episodes:
        assets[name]["episodes"] = namer.dump(name, "episodes")
    assets["pumps/"] = {part: namer.dump("pumps/", part) for part in ("labels", "classifier")}
    with tempfile.TemporaryDirectory() as directory, closing(StateFolder(Path(directory))) as state:
        assert not state.write_assets(assets)
        assert not state.write_session(Session("ocsvmformat1", frozenset({"pumps/+", "old/#"})))
        with tarfile.open(output_directory / "state.tar.xz", "w:xz") as archive:
            archive.add(directory, ".", filter=reset_owner)
    (output_directory / "healthy.model").write_bytes(engine.export_model("pumps/healthy"))
    for status in engine.statuses(NOW):
        held_steps = [one.size for one in engine._fleet.assets[status.name].alarms.offsets]
        alarms = {alarm.kind: alarm.describe() for alarm in status.alarms}
        print(status.name, status.state, status.alarms_total, alarms, held_steps)


if __name__ == "__main__":
    main()
