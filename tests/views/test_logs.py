"""`loopguard logs`."""

from loopguard.cli.watch import LogText
from loopguard.store import logs
from loopguard.store.logs import LogReader
from loopguard.views.text import Screen
from tests.views.journals import measured, write_run


def logged(job, cycles, files):
    run = write_run(job, measured(0, range(cycles)))
    run.logs.mkdir()
    for (cycle, part), data in files.items():
        logs.part_path(run.logs, cycle, part).write_bytes(data)


def test_every_cycle_under_its_mark_and_one_cycle_byte_for_byte(job):
    job.run("--turns", "2", command=r"printf 'cycle %s \033[31m\377' $LOOPGUARD_CYCLE")
    assert job.cli("logs").stdout == "── cycle 1 ──\ncycle 1 \x1b[31m�\n── cycle 2 ──\ncycle 2 \x1b[31m�"
    assert job.popen(["loopguard", "logs", "--cycle", "2"]).communicate()[0] == b"cycle 2 \x1b[31m\xff"
    beyond = job.cli("logs", "--cycle", "3")
    assert beyond.code == 125 and "has had 2 cycles" in beyond.stderr


def test_on_a_terminal_escape_codes_stay_text(job, pty):
    logged(job, 1, {(1, 0): b"\x1b]0;title\x07\x1b[2J\xc2\x9b\xff\ta\xc3", (1, 1): b"\xa7\xc3\xa3o\r\n10%\r20%"})
    terminal = pty("loopguard", "logs", "--cycle", "1")
    assert terminal.finish() == 0
    assert terminal.data.decode() == "\\x1b]0;title\\x07\\x1b[2J\\x9b\\xff\tação\r\n10%\r\n20%\r\n"


def test_the_gap_in_a_flood_is_said(job):
    job.run("--turns", "1", "--quiet", command="echo first; yes 'a line of the flood' | head -c 24000000; echo last")
    text = job.cli("logs", "--cycle", "1").stdout
    assert text.startswith("first\n") and text.endswith("last\n")
    assert text.count("── output is missing here") == 1 and len(text) < 24_000_000


def test_a_reader_that_leaves_is_no_error(job):
    logged(job, 1, {(1, 0): b"line\n" * 200_000})
    reading = job.popen(["loopguard", "logs"])
    reading.stdout.close()
    assert (reading.stderr.read(), reading.wait()) == (b"", 0)


def test_dropped_cycles_are_told_from_silent_ones(job):
    logged(job, 4, {(2, 5): b"the end of 2\n", (4, 0): b"four\n"})
    lines = job.cli("logs").stdout.splitlines()
    assert "no log before cycle 2" in lines[0] and "missing here" in lines[2]
    assert lines[3:] == ["the end of 2", "── cycle 4 ──", "four"]
    assert "dropped" in job.cli("logs", "--cycle", "1").stderr
    assert job.cli("logs", "--cycle", "3") == (0, "", "loopguard: cycle 3 has printed nothing\n")


def test_follow_goes_on_to_the_end_of_the_run_or_of_its_cycle(job):
    script = "echo begins; echo > started; until [ -e go$LOOPGUARD_CYCLE ]; do sleep 0.05; done; echo ends"
    job.start("--turns", "2", command=script)
    job.wait_for("started")
    everything, first = (job.popen(["loopguard", "logs", "-f", *flags]) for flags in ([], ["--cycle", "1"]))
    assert first.stdout.readline() == b"begins\n"
    job.write("go1", "")
    assert (first.stdout.read(), first.wait()) == (b"ends\n", 0)
    assert everything.poll() is None
    job.write("go2", "")
    assert everything.finish()[:2] == (0, "── cycle 1 ──\nbegins\nends\n── cycle 2 ──\nbegins\nends\n")


def test_a_follower_that_falls_behind_loses_only_what_it_is_told_of(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "PART_SIZE", 4)
    log, reader, text = logs.Log(tmp_path), LogReader(tmp_path), LogText(Screen(), 1)
    log.begin(1)
    shown = b""
    for pieces in ([b"000\n", b"11"], [b"1\n", b"222\n", b"333\n", b"444\n", b"55"]):
        for piece in pieces:
            log.write(piece)
        shown += b"".join(text.piece(*piece) for piece in reader.read())
    log.close()
    reader.close()
    lines = shown.decode().splitlines()
    assert lines[:2] == ["000", "111"] and "missing here" in lines[2] and lines[3:] == ["444", "55"]
