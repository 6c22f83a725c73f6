"""The vocabulary that runs through loopguard.

Adapters and the supervisor produce these events, the core folds them, the journal stores them and the views show
them. Class and field names are the journal's format: add fields with a default, and never rename or reuse one.
"""

from typing import Any, Literal, NamedTuple

QuestionKind = Literal["spend", "irreversible", "missing", "decision"]
# Who pays for a request. "api" and "overage" are real money, and "subscription" is notional. "unconfirmed" is a
# subscription that does not show whether it is in overage.
BillingKind = Literal["api", "overage", "subscription", "unconfirmed"]
Json = dict[str, Any]
CHANGES_SHOWN = 20  # in a `Checkpointed`
NAMES_KEPT = 20  # of each list of tests or their files. The full lists are not for the journal

# The closed list of reasons why a run ends.
# `interrupted`, `cannot_run` and `exited` take their code from the signal or the command.
EXIT_CODES = {
    "done": 0,
    "failed": 1,
    "turns": 2,
    "stagnation": 2,
    "review": 2,
    "repeat": 2,
    "steps": 2,
    "pids": 2,
    "disk": 2,
    "human": 3,
    "cost": 4,
    "busy": 75,
    "usage_limit": 75,
    "unavailable": 75,
    "daily_cost": 75,
    "timeout": 124,
    "total_time": 124,
    "expired": 124,
    "error": 125,
    "unmeasured": 125,
    "memory": 137,
}

# The caps that cut one cycle short while the loop goes on, and the reason each gives if the run ends there.
CUTS = {
    "timeout": "timeout",
    "idle": "timeout",
    "memory": "memory",
    "cycle_cost": "cost",
    "cycle_tokens": "cost",
    "steps": "steps",
    "pids": "pids",
    "repeat": "repeat",
}

OTHER_JOBS = "other_jobs"  # a cut and a wait: the day's cap has room, but other jobs have reserved it


# What an agent does inside a cycle.


class AgentSeen(NamedTuple):
    """A recognised agent began a session. Sent again when its billing becomes known, or changes."""

    agent: str
    billing: BillingKind | None = None
    launch: str = ""  # tells it from the others that are at work in the cycle


class Usage(NamedTuple):
    """What one model request added to the bill; never a running total and never negative."""

    usd: float | None = None  # None: the request has no price, which is not the same as free
    input_tokens: int = 0  # without the cached ones
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    model: str | None = None
    correction: bool = False  # adds to a request that was counted before, and is no request of its own
    closing: bool = False  # this request ended the agent's turn, so no request follows
    estimated: bool = False  # its dollars are a bound or a guess, and not the provider's count at a listed price
    source: Literal["agent", "relay", "report"] = "agent"  # a report is the program's own, in LOOPGUARD_EVENTS
    billing: BillingKind | None = None  # None: as the launch's `AgentSeen` says, before or after it
    tier: str | None = None  # as the provider names it, such as "fast" or "priority"
    regional: bool = False  # it was kept within one region, at a premium that the model's name does not show
    conversation: str = ""  # a subagent's id; empty for the main conversation
    ends_conversation: bool = False  # it was a subagent's last request, or a side request such as a compaction
    next_usd: float | None = None  # what the conversation's next request may cost
    launch: str = ""  # as in its `AgentSeen`
    aside: bool = False  # a check or one of the agent's tools spent it, so it says nothing of the agent

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens


class QuotaUsed(NamedTuple):
    """How full one window of a subscription is, over all that the account does."""

    agent: str
    seconds: float  # the window's length
    share: float  # 1 is all of it
    reset_at: float | None = None  # wall time
    scope: str = ""  # the models that it is limited to, if it is


class Undercounted(NamedTuple):
    """Spending that could not be seen, such as a request cut off in flight: the totals are lower bounds."""

    why: str


class Action(NamedTuple):
    """A tool call that has run. Too large and too private to store: the journal keeps its `Step`."""

    tool: str
    args: Any  # a shell call has {"command": TEXT}
    output: str = ""
    error: bool = False
    gated: bool = False  # its call passed loopguard's hook before it ran
    seconds: float | None = None  # it took no longer than this
    reported: bool = False  # by the program itself, in LOOPGUARD_EVENTS


class Step(NamedTuple):
    """The fingerprint of an `Action`."""

    summary: str  # one short line for people
    action: str  # digest of the tool and its arguments
    outcome: str  # digest of the output, without timestamps, durations and ids
    exempt: bool = False  # polling that waits, or allowed by the user: never a repeat
    error: bool = False
    paused: bool = False  # it waited, so the calls before it may be made again
    approval: str | None = None  # the approved command that it was, if it was reported and not hooked
    reports_failure: bool = False  # its output says what went wrong, unlike that of a search that finds nothing
    edits: bool = False  # it changed a file


class Calling(NamedTuple):
    """A tool call was let through, and is running."""

    summary: str
    is_step: bool = True  # not a command from `loopguard ask`


class Refused(NamedTuple):
    """The agent could not work, and its own retries are over or pointless."""

    cause: Literal["usage_limit", "unavailable", "credential", "credit", "permission"]
    text: str  # the cause and, where a person must act, the cure
    reset_at: float | None = None  # wall time
    may_wait: bool = True  # False: the run ends, however near the reset is
    by_quota: bool = False  # the limit is the user's `quota`, and not the provider's
    was_survived: bool = False  # the command exited 0 all the same, so it counts only if the cycle got nowhere


class Rejected(NamedTuple):
    """The provider turned down an agent's request, for a cause that loopguard does not know."""

    text: str  # the provider's words


class Blind(NamedTuple):
    """An agent is working where loopguard cannot meter, price or gate it."""

    # "gate": a hook that should be there is down, which stops the run. "ungated": the agent has no hook or is out of
    # reach, which stops the run only if the user set a gate rule. "relay": it died, or may not send a request.
    what: Literal["usage", "price", "gate", "ungated", "relay"]
    text: str  # the cause and the cure


class Notice(NamedTuple):
    """Something the user should know that changes no verdict."""

    text: str
    urgent: bool = False  # shown under --quiet too


# What the supervisor does and finds.


class RunStarted(NamedTuple):
    """A process took up the run: its first event, and the first after each resumption."""

    run: str
    folder: str
    name: str
    command: list[str]
    caps: Json  # core.caps.Caps
    memory_backend: str | None = None
    agent: str | None = None  # recognised from the command line
    relayed: tuple[str, ...] = ()  # the hosts that the relay reads for the command, or why it cannot
    branch: str | None = None
    worktree: str | None = None  # its top folder; `folder` is still the user's checkout, which names the job
    task: str | None = None  # the words of `--task`


class CycleStarted(NamedTuple):
    """The command is about to start. Cycles count from 1."""

    cycle: int
    command: int = 0  # 0 is the run's own, and 1 its first `fallback`
    program: str | None = None  # that command's agent or program, in a run that has a fallback


class ReviewStarted(NamedTuple):
    """The reviewer is about to start. The events up to the next `CycleEnded` are its own."""

    cycle: int  # the last one whose work it judges; 0 for the files as the run found them
    command: int = 0  # under `auto`, as in `CycleStarted`


class CycleEnded(NamedTuple):
    """The command and all that it started are gone."""

    exit_code: int | None  # None: a crash of loopguard cut the cycle off
    seconds: float = 0.0
    cut: str | None = None  # why loopguard ended it: a key of CUTS
    detail: str | None = None  # the cut in words
    peak_memory: int | None = None
    debris: tuple[str, ...] = ()  # what was left behind, in words
    error: str = ""  # the end of its output, if it failed
    result: Json | None = None  # the final result, if valid
    result_fault: str | None = None
    locks: tuple[str, ...] = ()  # lock files that are still in the user's repository


class Checked(NamedTuple):
    """The evidence of one check: after the latest cycle, or as the baseline before the first."""

    measure: float | None = None
    done: bool | None = None  # whether `done` passed, by its exit and by what it reported; None: it is not set
    tests_run: int | None = None  # by `done`
    progress_tests_run: int | None = None
    tests_failed: int | None = None
    tail: str = ""  # the end of the failing check's output
    killed: str | None = None  # "timeout" or "memory"
    changed: int | None = None  # files that the cycle changed, but for ignored ones; None if that is not known
    commits: int = 0  # that the cycle made, on any branch
    worked: bool = False  # the cycle changed something besides the plan, or may have
    tree: str | None = None  # equal for equal files
    unit: str | None = None  # of the measure: tests, coverage, problems or number
    objection: str | None = None  # why there is no measure, or why an exit 0 or a reached target does not count
    exact_coverage: float | None = None  # where the measure is a rounded figure
    stage: int = 0  # with problems in a chain of linters: how many of them were clean before the one that failed
    readings: tuple[float, ...] = ()  # behind the measure, if there were several
    spread: float | None = None  # the difference that noise can make, if the readings vary
    flaky: bool = False  # it passed, and then failed on the same tree
    tests_uncounted: bool = False  # tests ran in a mode that prints no count
    load_failed: bool = False  # the runner could not load some test files
    tools: tuple[str, ...] = ()  # the linters or the coverage tool whose count is the work
    silenced: int | None = None  # comments that exempt a line from those tools
    rules: Json | None = None  # by path, a digest of their settings, or of what exempts that whole file
    culprits: tuple[str, ...] = ()  # the files that a linter complains of at the baseline, as "file NAME"
    gone: tuple[str, ...] = ()  # those of them that are no longer there to be checked
    excused: tuple[str, ...] = ()  # the linters whose failure the check ignores, as in `mypy . || true`
    failure: str | None = None  # a digest of what a failing check printed, where no count tells of that failure
    is_capped: bool = False  # the measure counts only the first few problems
    newly_passing: tuple[str, ...] = ()  # the first few tests that failed, or were not there, at the check before
    newly_passing_count: int = 0
    left_to_last_check: bool = False  # whether tests went missing is for the check with the user's own to say
    lacks_a_change: bool = False  # the job is a `--task`, and its files are as they were when it began


class TestsCompared(NamedTuple):
    """How the tests and their files differ from the user's, once the work looks done. A list holds the first few."""

    passed: int | None = None  # None: the check counts no tests
    fixed: tuple[str, ...] = ()  # they failed at the baseline, and pass
    fixed_count: int = 0
    new: tuple[str, ...] = ()
    new_count: int = 0
    gone: tuple[str, ...] = ()  # they ran at the baseline, and no longer do under that name
    gone_count: int = 0
    changed: tuple[str, ...] = ()  # the user's test files that were edited or deleted
    changed_count: int = 0
    unprotected: tuple[str, ...] = ()  # changed files of code with tests inside, which no setting can guard
    files_changed: int | None = None  # in the whole folder. None: that is not known
    no_names: str | None = None  # that there are only counts, and what would give names
    accepted: bool = False  # a person or a reviewer agreed that the user's versions need not pass
    dropped: tuple[str, ...] = ()  # for each item of the plan that has one, a test of its own that no longer passes


class Inherited(NamedTuple):
    """What the checks showed in the job's previous run, so that a new run forgets no lost test and no flaky check."""

    commands: list[str | None]  # `progress` and `done`
    owed: Json  # `CheckScope.required`
    latest: Json  # `CheckScope.latest`
    failed_trees: tuple[str, ...] = ()
    plan: Json | None = None  # a core.plan.tracking.Plan
    goes_on: bool = False  # the work was left unfinished, so the user's tests are still those from before it
    review: Json | None = None  # `Reviews.for_next_run`


class PlanRead(NamedTuple):
    """The plan's file has been read: at item `start`, `removed` items have given way to `added`."""

    by_user: bool
    start: int = 0
    removed: int = 0
    added: tuple[Json, ...] = ()  # each a core.plan.items.Item
    fault: str | None = None  # why it could not be read


class Regressed(NamedTuple):
    """The latest cycle left the files worse than the best cycle did."""

    best_cycle: int
    changed: int  # files that differ between the two
    changes: tuple[str, ...] = ()  # the first few, as "M path"
    reverted: bool = False  # they were put back


class Checkpointed(NamedTuple):
    """The work tree was saved under a git ref. Cycle 0 is the baseline."""

    cycle: int
    ref: str
    changes: tuple[str, ...] = ()  # the first few, as "M path"
    store: str | None = None  # the git directory that holds the ref; None: the user's own


class DependenciesAdded(NamedTuple):
    """The packages that the project asks for now, and did not at the baseline."""

    by_manifest: tuple[str, ...] = ()  # each as "PATH: NAME, NAME"


class FilesLost(NamedTuple):
    """The user's untracked or ignored files that the run has deleted or overwritten. A list holds the first few."""

    saved: tuple[str, ...] = ()
    saved_count: int = 0
    checkpoint: str | None = None  # the one that holds all the saved files, if there is one
    unsaved: tuple[str, ...] = ()
    unsaved_count: int = 0
    edits: tuple[str, ...] = ()  # tracked files whose uncommitted edits were discarded; `checkpoint` holds them too
    edits_count: int = 0


class BranchLeft(NamedTuple):
    """How a process left its worktree's branch, and what a person should know before merging it."""

    is_ahead: bool
    not_merged: tuple[str, ...] = ()  # in words: what a merge would lack, or stop at
    in_checkout: tuple[str, ...] = ()  # in words: what changed in the user's own checkout during the run
    moved_on: str = ""  # in words: that the user's branch has commits which the check has not seen
    tip: str = ""  # the branch's commit
    restored: str = ""  # in words: that a restore has since made its files other than that commit's


class Asked(NamedTuple):
    """A person is needed."""

    kind: QuestionKind
    text: str
    # call, ran, result, prompt or refused; about files: tampering or unclear_change;
    # about work that looks done: fewer_tests, weaker_check, changed_tests, added_tests or plan_items
    cause: str = "call"
    command: str | None = None  # the held call
    options: tuple[str, ...] = ()
    kept: str | None = None  # after tampering, the folder with the agent's versions
    number: int = 0  # of a question that was deferred, so that the run could go on; a reply names it by this


class Posted(NamedTuple):
    """The open question goes to `ask_via` with a new token, which is good until the question has a reply."""

    token_digest: str


class Told(NamedTuple):
    """A person left a word for the next cycle."""

    text: str
    id: str  # by which `loopguard tell` sees that it was recorded
    always: bool = False  # it is for every later cycle of the job


class Decided(NamedTuple):
    """What a person said that holds for every later cycle. A journal begins with those of the job's earlier runs."""

    reply: Literal["approve", "deny", "answer", "tell"]
    text: str = ""
    about: str = ""  # the question


class DecisionsDropped(NamedTuple):
    """A person took back all that they had decided."""

    id: str  # as in `Told`


class Replied(NamedTuple):
    """A person answered the open question."""

    reply: Literal["approve", "deny", "answer"]
    text: str = ""
    live: bool = False  # on the terminal, while the call was held and the cycle went on
    number: int = 0  # of the deferred question that it answers; 0 for the first that is open


class Parked(NamedTuple):
    """An item of the plan is set aside, with what depends on it."""

    id: str
    item: Json  # a core.plan.items.Item
    cause: Literal["stuck", "question", "skip"]
    text: str = ""  # why, in words
    questions: tuple[int, ...] = ()  # a reply to one of these brings it back
    namesakes: int = 0  # the items before it that have the same section and title
    has_work: bool = False  # as an earlier run found: the unfinished work in the folder is this item's


class WorkTakenOut(NamedTuple):
    """The unfinished work on a parked item has been saved, and is no longer in the folder."""

    id: str
    files: tuple[str, ...] = ()  # the first few
    files_count: int = 0
    kept: str | None = None  # the folder with a copy for people
    is_clean: bool = False  # the folder is as it was when the last item was finished, but for the user's edits
    unclear: tuple[str, ...] = ()  # the first few that the user may have changed after a crash


class Unparked(NamedTuple):
    """A parked item may be worked on again."""

    id: str


class WorkPutBack(NamedTuple):
    """An item's saved work is in the folder again, for the cycle that follows."""

    id: str
    conflicts: tuple[str, ...] = ()  # the first few files that hold both versions, between conflict markers
    left_out: tuple[str, ...] = ()  # the first few that could not be merged, and are only in `WorkTakenOut.kept`


class ApprovalUsed(NamedTuple):
    """The approved command was let through, once."""

    command: str


class Waiting(NamedTuple):
    """The run sleeps between cycles."""

    why: str  # usage_limit, unavailable, breaker or pause
    seconds: float


class Summarized(NamedTuple):
    """The user's `summarize` command folded the cycles up to `cycle`."""

    cycle: int
    text: str


class SecretsKnown(NamedTuple):
    """How to recognise secrets that the run has seen, so that any later view can mask them."""

    fingerprints: tuple[list[Any], ...] = ()  # core.secrets.Fingerprint


class Tick(NamedTuple):
    """Time passed. It keeps a long, quiet cycle's working time safe from a crash."""


class RunEnded(NamedTuple):
    """The process gave the run up, for good or until it is resumed."""

    reason: str
    exit_code: int
    message: str
    advice: str = ""
    done_by: str | None = None
    by_person: bool = False  # Ctrl-C or `loopguard stop`


def stop(reason: str, message: str, advice: str = "") -> RunEnded:
    """The end of a run for a reason that has an exit code of its own."""
    return RunEnded(reason, EXIT_CODES[reason], message, advice)


def is_bad_stop(ended: RunEnded, *, had_check: bool) -> bool:
    """Whether the run failed in a way that running it again would repeat."""
    if ended.reason in ("expired", "exited", "interrupted") or (ended.reason == "turns" and not had_check):
        return False
    return ended.reason == "unmeasured" or ended.exit_code in (1, 2, 4, 124, 137)


def is_unfinished(ended: RunEnded | None) -> bool:
    """Whether the next `run` goes on with this run's counters. None is a crash."""
    return ended is None or ended.reason in ("interrupted", "human", "error") or ended.exit_code == 75


_StoredAgentEvent = AgentSeen | Usage | QuotaUsed | Undercounted | Refused | Rejected | Blind | Notice
AgentEvent = _StoredAgentEvent | Action
PersonEvent = Posted | Told | Decided | DecisionsDropped | ApprovalUsed  # these concern only `Questions`
Event = (
    _StoredAgentEvent
    | PersonEvent
    | Step
    | Calling
    | RunStarted
    | CycleStarted
    | ReviewStarted
    | CycleEnded
    | Checked
    | TestsCompared
    | Inherited
    | PlanRead
    | Regressed
    | Checkpointed
    | DependenciesAdded
    | FilesLost
    | BranchLeft
    | Asked
    | Replied
    | Parked
    | WorkTakenOut
    | Unparked
    | WorkPutBack
    | Waiting
    | Summarized
    | SecretsKnown
    | Tick
    | RunEnded
)


class Record(NamedTuple):
    """An event and when it happened."""

    event: Event
    at: float  # wall time, for people and for `expires`
    clock: float  # the run's working seconds: monotonic, and still while it waits
