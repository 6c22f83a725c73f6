"""What users stored with a release opens whole in every later one. Never change the files in `released/`."""

import json
import shutil
from pathlib import Path

from loopguard.settings import load
from loopguard.store.journal import Reader, encode
from loopguard.store.places import JobFolder

FORMAT_1 = Path(__file__).parent / "released" / "format-1"
RUN = "20261225-212556-bcca7b"


def test_every_field_of_every_record_is_read():
    journal = FORMAT_1 / "journal.jsonl"
    stored = [json.loads(line) for line in journal.read_text().splitlines()[1:]]
    read = [json.loads(encode(record)) for record in Reader(journal).read()]
    assert [{key: row[key] for key in old} for old, row in zip(stored, read, strict=True)] == stored


def test_the_caps_file_means_what_it_meant():
    settings = load(FORMAT_1, None, {}, []).settings
    assert (settings.turns, settings.timeout, settings.memory, settings.cost) == (7, 2, 1 << 30, 5)
    assert (settings.gate.ask, settings.gate.wait, settings.context.window) == (("touch released",), 60, 2)
    assert (settings.human, settings.protect) == (("before changing the schema",), ("tests",))
    assert settings.prices == {"house-model": {"input": 2, "output": 10}}


def test_the_run_is_shown_answered_and_resumed(job):
    run = JobFolder.of(job.folder, "default", job.state).path / "runs" / f"1.{RUN}"
    run.mkdir(parents=True)
    shutil.copy(FORMAT_1 / "journal.jsonl", run)
    expected = {"reason": "human", "run": RUN, "cycles": 5, "turns_used": 3, "best": 43, "usd": 1.25, "tokens": 525_000}
    shown = job.cli("status", "--json").summary
    assert {key: shown[key] for key in expected} == expected
    assert job.cli("report").code == 0

    assert job.cli("answer", "2").code == 0
    flags = ["--expires", "off", "--turns", "4", "--progress", "cat count"]
    resumed = job.run(*flags, command='cp "$LOOPGUARD_CONTEXT" told')
    assert (resumed.verdict, resumed.summary["cycles"], resumed.summary["usd"]) == ((2, "turns"), 6, 1.25)
    assert "answered: postgres" in job.read("told")
