"""The git commands that throw files, stashes or branches away, and the searches whose results may be deleted."""

import codecs
import os
from collections.abc import Callable
from functools import cache, partial

from loopguard.gate.calls import Held
from loopguard.gate.losses import Losses
from loopguard.gate.output import search_of
from loopguard.gate.places import Disk
from loopguard.shell.model import UNKNOWN, Command, Options, git_folder, git_options, is_known

_WOULD_REMOVE = "Would remove "


def _git(command: Command, disk: Disk) -> None:
    losses, scope = disk.losses, command.scope
    git = git_options(command.args)
    if losses is None or scope.in_container or scope.remote or not git.operands:
        return
    folder = git_folder(git, scope)
    is_scratch = disk.in_temp(folder) and not disk.in_project(folder)
    if is_known(folder) and not is_scratch and (check := _SUBCOMMANDS.get(git.operands[0])):
        check(losses, os.path.realpath(folder), git.operands[1:])


def _clean(losses: Losses, folder: str, args: list[str]) -> None:
    options = Options(args, "-e --exclude")
    if options.has("-n --dry-run"):
        return
    flags = [name for name, _ in options.given if name in ("-d", "-x", "-X", "-f", "--force")]
    flags += [f"--exclude={pattern}" for pattern in options.values("-e --exclude")]
    listing = losses.copies.git(folder, "clean", "--dry-run", *flags, "--", *_pathspecs(options.operands))
    for line in listing.split("\n"):
        if line.startswith(_WOULD_REMOVE):
            name = _unquoted(line.removeprefix(_WOULD_REMOVE))
            losses.destroy(os.path.normpath(os.path.join(folder, name)), "deletes")


def _reset(losses: Losses, folder: str, args: list[str]) -> None:
    """The commits that a reset leaves behind stay in the reflog."""
    if "--hard" in args:
        _discard_edits(losses, folder, [], in_submodules="--recurse-submodules" in args)


def _checkout(losses: Losses, folder: str, args: list[str]) -> None:
    options = Options(args, "-b -B -c -C --orphan")
    in_submodules = options.has("--recurse-submodules")
    if options.has("-f --force --discard-changes") and "--" not in args:
        _discard_edits(losses, folder, [], in_submodules=in_submodules)
    elif options.operands:  # a branch's name matches no file
        _discard_edits(losses, folder, options.operands, in_submodules=in_submodules)


def _restore(losses: Losses, folder: str, args: list[str]) -> None:
    options = Options(args, "-s --source")
    if options.operands and (options.has("-W --worktree") or not options.has("-S --staged")):
        _discard_edits(losses, folder, options.operands, in_submodules=options.has("--recurse-submodules"))


def _remove(losses: Losses, folder: str, args: list[str]) -> None:
    """Without force, `git rm` refuses a file that has been edited."""
    options = Options(args)
    if options.has("-f --force") and not options.has("--cached -n"):
        _discard_edits(losses, folder, options.operands, in_submodules=True)


def _discard_edits(losses: Losses, folder: str, pathspecs: list[str], *, in_submodules: bool) -> None:
    for path in losses.copies.edited_files(folder, *_pathspecs(pathspecs)):
        if os.path.isfile(path):
            losses.destroy(path, "discards the edits to")
        elif in_submodules and os.path.exists(os.path.join(path, ".git")):
            _discard_edits(losses, path, [], in_submodules=True)


def _remove_checkouts(losses: Losses, folder: str, args: list[str]) -> None:
    """`git worktree remove` and `git submodule deinit`, which without force refuse a folder with work in it."""
    options = Options(args)
    if options.operands[:1] not in (["remove"], ["deinit"]) or not options.has("-f --force"):
        return
    names = options.operands[1:]
    if options.has("--all") or names == ["."]:
        entries = losses.copies.git(folder, "ls-files", "--stage", "-z").split("\0")
        names = [entry.partition("\t")[2] for entry in entries if entry.startswith("160000")]
    for name in names:
        losses.delete(os.path.normpath(os.path.join(folder, name)))


def _stash(losses: Losses, folder: str, args: list[str]) -> None:
    options = Options(args, "-m --message")
    is_push = not options.operands or args[0].startswith("-")
    action, *operands = ["push", *options.operands] if is_push else options.operands
    if action in ("drop", "pop", "apply", "branch"):
        name = "".join(operands[1:2] if action == "branch" else operands[:1])
        number = name.removeprefix("stash@{").removesuffix("}") or "0"
        index = int(number) if number.isdecimal() else None
        losses.unstash(folder, index, applies=action != "drop", drops=action != "apply")
    elif action in ("push", "save"):
        listed = ["-uno"]
        if options.has("-a --all"):
            listed = ["-unormal", "--ignored"]
        elif options.has("-u --include-untracked"):
            listed = ["-unormal"]
        pathspecs = _pathspecs(operands) if action == "push" else []  # `save` takes a message
        if paths := losses.copies.edited_files(folder, *pathspecs, options=listed):  # else git stashes nothing
            losses.stash(folder, paths)


def _branch(losses: Losses, folder: str, args: list[str]) -> None:
    """git itself refuses a plain `-d` of an unmerged branch. A deleted branch takes its reflog with it."""
    options = Options(args)
    is_forced = options.has("-f --force")
    if options.has("-r --remotes"):
        return
    if options.has("-D") or (is_forced and options.has("-d --delete")):
        _delete_refs(losses, folder, [f"refs/heads/{name}" for name in options.operands])
    elif options.has("-M -C") or (is_forced and options.has("-m -c --move --copy")):
        _delete_refs(losses, folder, [f"refs/heads/{name}" for name in options.operands[-1:]])


def _tag(losses: Losses, folder: str, args: list[str]) -> None:
    options = Options(args)
    if options.has("-d --delete"):
        _delete_refs(losses, folder, [f"refs/tags/{name}" for name in options.operands])


def _update_ref(losses: Losses, folder: str, args: list[str]) -> None:
    options = Options(args, "-m")
    if options.has("-d"):
        _delete_refs(losses, folder, options.operands[:1])


def _delete_refs(losses: Losses, folder: str, names: list[str]) -> None:
    """A name that only running the call would show may be any."""
    if not names:
        return
    patterns = [name.replace(UNKNOWN, "*").replace("/*", "/**/*") for name in names]
    listed = losses.copies.git(folder, "for-each-ref", "--format=%(HEAD)%(refname)", "--", *patterns).splitlines()
    refs = [line[1:] for line in listed if not line.startswith("*")]  # git keeps the current branch
    losses.deleted_refs += refs
    others = [*(f"--exclude={ref}" for ref in losses.deleted_refs), "--all"]
    for ref in refs:
        if losses.copies.has_old_commit(folder, ref, "--not", *others):
            name = ref.split("/", 2)[-1]
            raise Held(f"it deletes {name}, whose commits are from before the run and on no other branch")


def _list_files(losses: Losses, folder: str, args: list[str]) -> None:
    """Note how to learn what `git ls-files` prints, in case that is deleted."""

    def results() -> list[str]:
        names = losses.copies.git(folder, "ls-files", "-z", *_pathspecs(args)).split("\0")
        return [os.path.normpath(os.path.join(folder, name)) for name in names if name]

    losses.searches[os.path.join(folder, UNKNOWN)] = results


def _search(command: Command, disk: Disk) -> None:
    """Note how to learn what `find` really finds, in case the paths that stand for its results are deleted."""
    search, scope = search_of(command), command.scope
    if disk.losses and search.dry_run and is_known(scope.cwd) and not scope.in_container:
        only_files = "-delete" in command.args
        results = cache(partial(disk.losses.copies.found_by, search.dry_run, scope.cwd, only_files=only_files))
        disk.losses.searches.update({disk.real(scope.path(word), follow=False): results for word in search.found})


def _pathspecs(words: list[str]) -> list[str]:
    return [word.replace(UNKNOWN, "*") for word in words]


def _unquoted(name: str) -> str:
    """git quotes an unusual name as C does."""
    return os.fsdecode(codecs.escape_decode(os.fsencode(name[1:-1]))[0]) if name.startswith('"') else name


_SUBCOMMANDS: dict[str, Callable[[Losses, str, list[str]], None]] = {
    "clean": _clean,
    "reset": _reset,
    "checkout": _checkout,
    "switch": _checkout,
    "restore": _restore,
    "rm": _remove,
    "worktree": _remove_checkouts,
    "submodule": _remove_checkouts,
    "stash": _stash,
    "branch": _branch,
    "tag": _tag,
    "ls-files": _list_files,
    "update-ref": _update_ref,
}

CHECKS = {"git": _git, "find gfind": _search}
