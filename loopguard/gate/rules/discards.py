"""The git commands that throw files, stashes or branches away, and the searches whose results may be deleted."""

import codecs
import os
from functools import cache, partial

from loopguard.gate.calls import Held
from loopguard.gate.losses import Losses
from loopguard.gate.output import FINDERS, search_of
from loopguard.gate.places import Disk
from loopguard.shell.model import UNKNOWN, Command, GitCall, Options, is_known

_WOULD_REMOVE = "Would remove "
_VALUED = {
    "clean": "-e --exclude",
    "checkout": "-b -B --orphan",
    "switch": "-c -C --orphan",
    "restore": "-s --source",
    "stash": "-m --message",
    "update-ref": "-m",
}


def _git(command: Command, disk: Disk) -> None:
    """Without force, git itself refuses to lose an edited file, a folder with work in it, or an unmerged branch."""
    git, losses = GitCall(command), disk.losses
    is_scratch = disk.in_temp(git.folder) and not disk.in_project(git.folder)
    if losses is None or command.scope.in_container or is_scratch or not is_known(git.folder):
        return
    folder, options = os.path.realpath(git.folder), Options(git.args, _VALUED.get(git.subcommand, ""))
    operands, is_forced = options.operands, options.has("-f --force --discard-changes")
    discard_edits = partial(_discard_edits, losses, folder, in_submodules=options.has("--recurse-submodules"))
    match git.subcommand:
        case "clean" if not options.has("-n --dry-run"):
            _clean(losses, folder, options)
        case "reset" if options.has("--hard"):  # the commits that it leaves behind stay in the reflog
            discard_edits([])
        case "checkout" | "switch" if is_forced and "--" not in git.args:
            discard_edits([])
        case "checkout" | "switch" if operands:  # a branch's name matches no file
            discard_edits(operands)
        case "restore" if operands and (options.has("-W --worktree") or not options.has("-S --staged")):
            discard_edits(operands)
        case "rm" if is_forced and not options.has("--cached -n"):
            discard_edits(operands, in_submodules=True)
        case "worktree" | "submodule" if is_forced and operands[:1] in (["remove"], ["deinit"]):
            _remove_checkouts(losses, folder, options)
        case "stash":
            _stash(losses, folder, options, starts_with_option=git.args[:1] != operands[:1])
        case "branch" if options.has("-r --remotes"):
            pass
        case "branch" if options.has("-D") or (is_forced and options.has("-d --delete")):
            _delete_refs(losses, folder, "refs/heads/", operands)
        case "branch" if options.has("-M -C") or (is_forced and options.has("-m -c --move --copy")):
            _delete_refs(losses, folder, "refs/heads/", operands[-1:])
        case "tag" if options.has("-d --delete"):
            _delete_refs(losses, folder, "refs/tags/", operands)
        case "update-ref" if options.has("-d"):
            _delete_refs(losses, folder, "", operands[:1])
        case "ls-files":  # in case what it prints is deleted
            losses.searches[os.path.join(folder, UNKNOWN)] = partial(losses.copies.files, folder, *_globs(git.args))


def _clean(losses: Losses, folder: str, options: Options) -> None:
    flags = [name for name, _ in options.given if name in ("-d", "-x", "-X", "-f", "--force")]
    flags += [f"--exclude={pattern}" for pattern in options.values("-e --exclude")]
    listing = losses.copies.git(folder, "clean", "--dry-run", *flags, "--", *_globs(options.operands))
    for line in listing.split("\n"):
        if line.startswith(_WOULD_REMOVE):
            name = _unquoted(line.removeprefix(_WOULD_REMOVE))
            losses.destroy(os.path.normpath(os.path.join(folder, name)), "deletes")


def _discard_edits(losses: Losses, folder: str, pathspecs: list[str], *, in_submodules: bool) -> None:
    for path in losses.copies.edited_files(folder, *_globs(pathspecs)) or ():
        if os.path.isfile(path):
            losses.destroy(path, "discards the edits to")
        elif in_submodules and os.path.exists(os.path.join(path, ".git")):
            _discard_edits(losses, path, [], in_submodules=True)


def _remove_checkouts(losses: Losses, folder: str, options: Options) -> None:
    names = options.operands[1:]
    if options.has("--all") or names == ["."]:
        entries = losses.copies.git(folder, "ls-files", "--stage", "-z").split("\0")
        names = [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]
    for name in names:
        losses.delete(os.path.normpath(os.path.join(folder, name)))


def _stash(losses: Losses, folder: str, options: Options, *, starts_with_option: bool) -> None:
    is_push = starts_with_option or not options.operands
    action, *operands = ["push", *options.operands] if is_push else options.operands
    if action in ("drop", "pop", "apply", "branch"):
        name = "".join(operands[1:2] if action == "branch" else operands[:1])
        number = name.removeprefix("stash@{").removesuffix("}") or "0"
        index = int(number) if number.isdecimal() else None
        losses.unstash(folder, index, applies=action != "drop", drops=action != "apply")
    elif action in ("push", "save"):
        listed = ["-unormal"] if options.has("-u --include-untracked -a --all") else ["-uno"]
        listed += ["--ignored"] if options.has("-a --all") else []
        pathspecs = _globs(operands) if action == "push" else []  # `save` takes a message
        if paths := losses.copies.edited_files(folder, *pathspecs, options=listed):  # else git stashes nothing
            losses.stash(folder, paths)


def _delete_refs(losses: Losses, folder: str, prefix: str, names: list[str]) -> None:
    """A deleted branch takes its reflog with it."""
    if not names:
        return
    patterns = [(prefix + name).replace("/*", "/**/*") for name in _globs(names)]
    listed = losses.copies.git(folder, "for-each-ref", "--format=%(HEAD)%(refname)", "--", *patterns).splitlines()
    refs = [line[1:] for line in listed if not line.startswith("*")]  # git keeps the current branch
    losses.deleted_refs += refs
    others = [*(f"--exclude={ref}" for ref in losses.deleted_refs), "--all"]
    for ref in refs:
        if losses.copies.has_old_commit(folder, ref, "--not", *others):
            name = ref.split("/", 2)[-1]
            raise Held(f"it deletes {name}, whose commits are from before the run and on no other branch")


def _search(command: Command, disk: Disk) -> None:
    """Note how to learn what a search really finds, in case the paths that stand for its results are deleted."""
    search, scope = search_of(command), command.scope
    if disk.losses and search.dry_run and is_known(scope.cwd) and not scope.in_container:
        only_files = "-delete" in command.args
        results = cache(partial(disk.losses.copies.found_by, search.dry_run, scope.cwd, only_files=only_files))
        disk.losses.searches.update({disk.real(scope.path(word), follow=False): results for word in search.found})


def _globs(words: list[str]) -> list[str]:
    """A part of a name that only running the call would show may be anything."""
    return [word.replace(UNKNOWN, "*") for word in words]


def _unquoted(name: str) -> str:
    """git quotes an unusual name as C does."""
    return os.fsdecode(codecs.escape_decode(os.fsencode(name[1:-1]))[0]) if name.startswith('"') else name


CHECKS = {"git": _git, " ".join(FINDERS): _search}
