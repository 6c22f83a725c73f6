"""The journal, the logs and the day's ledger."""

import gc
import tracemalloc

import pytest

from loopguard.core import events
from loopguard.core.money import Spending
from loopguard.errors import UsageError
from loopguard.store import logs
from loopguard.store.journal import Journal, Reader, encode, is_live
from loopguard.store.spending import DAY, DailyLedger

TICK = events.Record(events.Tick(), 1.0, 2.0)


def test_a_journal_is_live_while_it_has_a_writer(tmp_path):
    journal = Journal(path := tmp_path / "journal")
    assert is_live(path)
    with pytest.raises(BlockingIOError):
        Journal(path, wait=False)
    journal.close()
    assert not is_live(path)


def test_damage_and_a_later_releases_additions_are_passed_over(tmp_path):
    newer = b'{"event":"Novel","at":1,"clock":2}\n{"event":"Tick","at":1,"clock":2,"novel":true}\n'
    (path := tmp_path / "journal").write_bytes(b'{"format":1}\n\0\0\0\n[1]\n7\n' + newer + encode(TICK))
    assert list(Reader(path).read()) == [TICK, TICK]


def test_a_later_format_is_refused_and_left_whole(tmp_path):
    (path := tmp_path / "journal").write_bytes(b'{"format":2}\nunknown')
    with pytest.raises(UsageError, match="later loopguard"):
        Journal(path)
    assert path.read_bytes() == b'{"format":2}\nunknown'


def test_any_text_survives_the_journal(tmp_path):
    record = events.Record(events.Asked("decision", "\udcff\n\x1b é", options=("a", "b")), 1.0, 2.0)
    (path := tmp_path / "journal").write_bytes(encode(record))
    assert list(Reader(path).read()) == [record]


def test_a_runs_logs_stay_bounded_across_processes(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "RUN_SIZE", 1 << 20)
    for cycle in range(1, 101):
        log = logs.Log(tmp_path)
        log.begin(cycle)
        log.write(b"a line\n")
        log.close()
    assert logs.parts(tmp_path) == [(cycle, 0) for cycle in range(85, 101)]


def totals(root, at, kinds=("api",)):
    ledger = DailyLedger(root, "reader")
    ledger.catch_up(at)
    return ledger.totals(at, kinds, own_reserve=1)


def test_spending_leaves_the_day_after_24_hours(tmp_path):
    noon = 20_000.5 * DAY
    DailyLedger(tmp_path, "a").add(Spending(noon, "a", 2, 2, 0, False))
    DailyLedger(tmp_path, "b").add(Spending(noon + 0.75 * DAY, "b", 3, 3, 0, False))
    assert [totals(tmp_path, noon + days * DAY)[0] for days in (0.99, 1.01, 1.76)] == [5, 3, 0]


def test_a_dollar_that_is_reported_again_after_a_crash_counts_once(tmp_path):
    ledger = DailyLedger(tmp_path, "a")
    for usd, total in ((1, 1), (1, 2), (3, 4)):
        ledger.add(Spending(DAY, "a", usd, total, 0, False))
    assert totals(tmp_path, DAY)[0] == 4


def test_notional_dollars_count_only_for_a_subscription(tmp_path):
    DailyLedger(tmp_path, "a").add(Spending(DAY, "a", 9, 9, 0, True))
    assert (totals(tmp_path, DAY)[0], totals(tmp_path, DAY, ("api", "subscription"))[0]) == (0, 9)


def test_a_dead_runs_reserve_lapses(tmp_path):
    DailyLedger(tmp_path, "a").add(Spending(DAY, "a", 1, 1, 0.5, False))
    assert (totals(tmp_path, DAY + 60), totals(tmp_path, DAY + 3600)) == ((1, 0.5, 0), (1, 0, 0))


def test_a_ledger_keeps_no_memory_for_each_request(tmp_path):
    writer, reader = DailyLedger(tmp_path, "a"), DailyLedger(tmp_path, "b")
    for number in range(2_000):
        writer.add(Spending(DAY + number / 20, "a", 1, number + 1, 0, False))
    tracemalloc.start()
    reader.catch_up(DAY + 100)
    gc.collect()  # which empties the lists of free tuples
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 50_000
    assert [totals(tmp_path, 2 * DAY + seconds)[0] for seconds in (0, 60, 100)] == [2_000, 800, 0]
