"""The one path of every event: into the day's ledger, the journal and the state, and onto the terminal."""

import errno
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from loopguard.core import events
from loopguard.core.events import Event, Record
from loopguard.core.guards import Conversations, Moment
from loopguard.core.money import MAIN
from loopguard.errors import UsageError
from loopguard.store.journal import Journal
from loopguard.store.places import RunFolder, unwritable
from loopguard.supervisor.daily import DailySpending
from loopguard.suspension import running_time
from loopguard.terminal.console import Console
from loopguard.views.narration import Narrator

_TICK = 15.0  # the most working time that a crash can lose
_SYNC = 1.0  # the most seconds of records that a power cut can lose, while the run works
_RESERVED_SPACE = 64 << 10  # freed when the disk is full, so that the run's end can still be written

# A `.env` may have been written just before one of these.
_AFTER_NEW_SECRETS = (events.RunStarted, events.CycleEnded, events.Checked, events.Asked)

# Counts a suspended machine's sleep too. Off Linux, CLOCK_MONOTONIC does.
_WITH_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Recorder:
    """Writes one run's records. It never raises: a record that could not be kept sets `fault`."""

    def __init__(self, run: RunFolder, root: Path, console: Console) -> None:
        self.run = run
        self.is_durable = not run.once  # a single cycle is never resumed, so a lost record costs it nothing
        self._journal = Journal(run.journal)
        self.state = self._journal.state
        self.clock = Clock(self.state.at, self.state.clock)
        self.fault: UsageError | None = None
        self.conversations = Conversations()
        self._secret_finders: list[Callable[[], Mapping[str, str]]] = []
        self._console = console
        self._narrator = Narrator(self.state)
        self._daily = DailySpending(root, run.id, self.state)
        self._synced_at = time.monotonic()
        self._is_synced = True
        self._reserved_space = run.path / "reserved-space"

    def record(self, event: Event) -> None:
        if self._narrator.is_old_news(event):
            return
        if self.state.started:
            self._note_secrets(event)
        record = Record(event, self.clock.at(), self.clock.worked())
        # The ledger comes first: after a crash it can ignore a dollar that comes again, but not find a lost one.
        with self._writing():
            self._daily.declare(record, self.conversations.at_work or (MAIN,))
        self._append(record)
        if isinstance(event, events.RunStarted):  # which must be a journal's first record
            self._note_secrets(event)
        lines, urgent = self._narrator.tell(event)
        self._console.say(map(self.state.mask.text, lines), urgent=urgent)

    def mask_secrets_from(self, find: Callable[[], Mapping[str, str]]) -> None:
        """Ask `find` for secrets, with their names, whenever new ones may have been written."""
        self._secret_finders.append(find)

    def moment(self, billing: events.BillingKind | None = None) -> Moment:
        """What a verdict needs to know now. `billing` is that of the next request, if it is known."""
        at = self.clock.at()
        return Moment(at, self.clock.worked(), self._daily.day(at, billing), self.conversations)

    def turn_to_reserve(self) -> AbstractContextManager[bool]:
        """Whether no other job is between reading the day's room and `declare_in_flight`."""
        return self._daily.turn_to_reserve()

    def declare_in_flight(self, usd: float) -> None:
        """Reserve, under the daily cap that jobs share, what the relay's requests in flight may cost."""
        with self._writing():
            self._daily.declare_in_flight(self.clock.at(), usd)

    def declare_next_request(self) -> None:
        """Reserve, under that cap, what the next request may cost. Call it before `moment`."""
        with self._writing():
            self._daily.declare_next_request(self.clock.at())

    def upkeep(self) -> float:
        """Record the passing time, and sync. Return the seconds until that is due again."""
        if self.clock.worked() - self.state.clock >= _TICK:
            self.record(events.Tick())
        if not self._is_synced and time.monotonic() - self._synced_at >= _SYNC:
            self.sync()
        return _TICK if self._is_synced else _SYNC

    def sync(self) -> None:
        """Make the records safe from a power cut."""
        with self._writing():
            self._journal.flush()
            if self.is_durable:
                self._journal.sync()
        self._synced_at, self._is_synced = time.monotonic(), True

    def reserve_space(self) -> None:
        """Set aside the disk space that a last record needs."""
        self._reserved_space.write_bytes(b"\n" * _RESERVED_SPACE)

    def check_disk(self) -> None:
        """Notice a full disk before a record is refused, since the agent's reports are lost on it first."""
        with suppress(OSError):
            disk = os.statvfs(self.run.path)
            if disk.f_blocks and not (disk.f_bavail if os.geteuid() else disk.f_bfree) and self.fault is None:
                self._fail(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
                self.record(events.Undercounted("the disk was full, so usage may not have been written"))

    def raise_if_faulty(self) -> None:
        """Refuse to go on with counters that a crash would lose."""
        if not self.is_durable:
            return
        if self._journal.put_back():
            raise UsageError(
                f"the state in {self.run.path} was deleted during the run; its journal has been written anew. "
                "Find what deleted it"
            )
        self.check_disk()
        if self.fault:
            raise self.fault

    def close(self) -> None:
        with suppress(OSError):
            self._reserved_space.unlink()
        if not self._is_synced:
            self.sync()
        self._journal.close()

    def _append(self, record: Record) -> None:
        with self._writing():
            self._journal.append(record)
        self._is_synced = False

    def _note_secrets(self, event: Event) -> None:
        """Record what a later process needs in order to mask the event."""
        mask = self.state.mask
        values = mask.learn(self._secrets()) if isinstance(event, _AFTER_NEW_SECRETS) else []
        if found := mask.new_fingerprints([*values, *mask.fragments(event)], salt=self.run.id):
            known = events.SecretsKnown(tuple(map(list, found)))
            self._append(Record(known, self.clock.at(), self.clock.worked()))

    def _secrets(self) -> dict[str, str]:
        return {secret: name for find in reversed(self._secret_finders) for secret, name in find().items()}

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._fail(error)

    def _fail(self, error: OSError) -> None:
        if self.is_durable or self.state.caps.wants_usage:
            self.fault = self.fault or unwritable(error)
        with suppress(OSError):
            self._reserved_space.unlink()


class Clock:
    """A run's two times, which go on from its last record. Neither follows a jump of the wall clock."""

    def __init__(self, at: float = 0.0, worked: float = 0.0) -> None:
        self._calendar_offset = max(time.time(), at) - time.clock_gettime(_WITH_SLEEP)
        self._worked = worked
        self._working_since: float | None = running_time()

    def at(self) -> float:
        """Calendar time."""
        return self._calendar_offset + time.clock_gettime(_WITH_SLEEP)

    def worked(self) -> float:
        """The run's working seconds: not while it waits or is suspended, nor while the machine sleeps."""
        return self._worked + (0 if self._working_since is None else running_time() - self._working_since)

    def from_wall(self, wall: float) -> float:
        """The calendar time of a moment that is given by the wall clock as it stands now."""
        return wall - time.time() + self.at()

    def hold(self) -> None:
        """Stop the working time."""
        self._worked, self._working_since = self.worked(), None

    def release(self) -> None:
        """Let the working time run on."""
        self._worked, self._working_since = self.worked(), running_time()
