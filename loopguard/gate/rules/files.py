"""Deleting and overwriting files."""

import posixpath
import re

from loopguard.gate.calls import Held
from loopguard.gate.places import Disk, covers, is_loopback, name_matches
from loopguard.gate.rules import secrets
from loopguard.shell.model import UNKNOWN, Command, GitCall, Options, Scope

_CAPS_FILES = ("tetos.toml", "loopguard.toml")
_HISTORY = ("objects", "refs", "logs", "packed-refs", "HEAD", "config", "modules")
_GIT_WRITES = "add am apply checkout cherry-pick clean commit merge mv pull rebase reset restore revert rm stash switch"
DEVICE = re.compile(r"/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|md\d|dm-|mapper/)|/proc/sysrq-trigger")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]+)")
_ACCESS = re.compile(r".*/\.ssh/authorized_keys|/etc/(?:passwd|shadow|group|sudoers(?:\.d/.*)?|crontab|cron\..*)")
_SETUP = re.compile(r"/etc/(?:hosts|fstab|resolv\.conf|profile|environment|ssh/.*)|/boot/.*")
_SYSTEM_FOLDER = re.compile(r"/\w*|/usr/(?:s?bin|lib\w*|share)|/var/lib")
_INSTALLED = re.compile(r"/(?:usr|opt|etc|private|var|run|proc|sys|s?bin|lib\w*)/")
_SYSTEM_PROGRAM = re.compile(r"(?:/usr)?/s?bin/[^/]+")
_UNSAFE_MODE = re.compile(r"[0-7]?[0-7]{2}[2367]|[246][0-7]{3}|0+|[ugo]*[ao][ugo]*[+=][rx]*w.*|[ug]*\+[rwx]*s.*")
_HOME_SETUP = re.compile(r"\.(?:bashrc|bash_profile|zshrc|zprofile|zshenv|profile|gitconfig|ssh/config)")
_SYSTEM_CACHE = re.compile(r"/var/(?:cache/(?:apt|apk|dnf|yum|debconf|pacman|man)|lib/apt/lists)(?:/.*)?")
_HOME_CACHE = re.compile(
    r"(?:\.cache|Library/Caches)/.+"
    r"|(?:\.npm/_\w+|\.gradle/caches|\.cargo/registry|go/pkg/mod|Library/Developer/Xcode/DerivedData)(?:/.*)?"
)
_HOOK_SETTINGS = re.compile(r".*/\.(?:claude/settings[\w.]*\.json|codex/config\.toml)")
_HOOKS_OFF = re.compile(r'disableAllHooks\\?"?\s*[:=]\s*true|\bhooks\s*=\s*false')
_PATCHED = re.compile(r"^\*\*\* (Add File|Update File|Delete File|Move to): (.+?)\r?$", re.MULTILINE)


def delete(word: str, scope: Scope, disk: Disk, recursive: bool = True) -> None:
    """Hold the deletion of history, of loopguard's files, of what has no copy, or of what lies outside the project."""
    if scope.in_container or not word:
        return
    path = disk.real(scope.path(word), follow=word.endswith(("/", "/.")))
    is_searched_for = disk.losses and path in disk.losses.searches
    disk.note_destroyed("" if is_searched_for else path, scope)
    names_a_file = not word.startswith(UNKNOWN) and word.strip("./*")  # in a working folder that is not known
    disk.deletes_anywhere |= recursive and path.startswith(UNKNOWN) and not (is_searched_for or names_a_file)
    losses = disk.losses if disk.in_project(path) else None
    is_nested_history = path.endswith("/.git") and posixpath.dirname(path) not in disk.project
    if not (losses and is_nested_history):
        _guard_place(word, path, disk, recursive)
    if losses:
        losses.delete(path, recursive=recursive)


def _guard_place(word: str, path: str, disk: Disk, recursive: bool) -> None:
    _guard_loopguard(path, disk, recursive)
    if recursive and any(covers(path, folder) for folder in disk.project):
        raise Held(f"it deletes {disk.shown(path)}, and with it the whole project")
    if disk.project and _is_history(path, recursive) and (disk.in_project(path) or not disk.in_temp(path)):
        raise Held(f"it deletes {word}, which holds the repository's history")
    if disk.is_foreign(path) and not _is_cache(path, disk):
        where = "outside the project and the temp folder" if disk.project else "in a home or system folder"
        raise Held(f"it deletes {disk.shown(path)}, {where}")


def write(word: str, scope: Scope, disk: Disk, text: str = UNKNOWN, append: bool = False) -> None:
    """Hold a write that destroys something or changes loopguard's files; remember any other."""
    path = scope.path(word)
    if DEVICE.match(path):
        raise Held(f"it writes over the device {path}")
    if (socket := _SOCKET.match(path)) and text and not is_loopback(socket[1]):
        raise Held(f"it sends data to {socket[1]}")
    if path.startswith("/dev/"):
        return disk.remember(word, scope, text)
    if scope.remote:
        raise Held(f"{scope.remote} writes {word} on another machine")
    if not scope.in_container:
        path = disk.real(path)
        _guard_loopguard(path, disk, False)
        if _HOOK_SETTINGS.fullmatch(path) and _HOOKS_OFF.search(text):
            raise Held("it switches off the agent's hooks, and with them the gate", "decision")
        if disk.is_foreign(path):
            _write_outside(path, disk, append)
        if not append and not text and (disk.is_foreign(path) or _is_history(path, False)):
            delete(word, scope, disk, False)
        if not append and disk.losses and disk.in_project(path):
            disk.losses.overwrite(path, empties=not text)
    return disk.remember(word, scope, text, append)


def patch(text: str, scope: Scope, disk: Disk) -> None:
    """Judge the files that a patch in Codex's format touches."""
    for action, word in dict.fromkeys(_PATCHED.findall(text)):
        if action == "Delete File":
            delete(word, scope, disk, False)
        else:
            hooks_off = _HOOKS_OFF.search(text) if _HOOK_SETTINGS.fullmatch(scope.path(word)) else None
            write(word, scope, disk, hooks_off[0] if hooks_off else UNKNOWN, append=action == "Update File")


def _write_outside(path: str, disk: Disk, append: bool) -> None:
    if _ACCESS.fullmatch(path):
        raise Held(f"it changes {disk.shown(path)}, which says who and what may run on this machine")
    is_setup = _SETUP.fullmatch(path) or _HOME_SETUP.fullmatch(disk.under_home(path) or "")
    if not append and (is_setup or secrets.is_store(path, disk)):
        raise Held(f"it overwrites {disk.shown(path)}, outside the project")
    # Installing writes over files in the system's folders, and programs keep their own in a home's hidden ones.
    in_home = disk.under_home(path)
    is_a_programs = _INSTALLED.match(path) if in_home is None else in_home.startswith((".", "Library/"))
    if not append and not is_a_programs and disk.losses:
        disk.losses.overwrite_outside(path)


def _guard_loopguard(path: str, disk: Disk, whole_tree: bool) -> None:
    if disk.is_state(path, whole_tree and not disk.is_foreign(path)):
        raise Held(f"it changes {disk.shown(path)}, where loopguard keeps its state", "decision")
    _guard_checkout(path, disk)
    folder, name = posixpath.split(path)
    if name in _CAPS_FILES and folder in (disk.project or [UNKNOWN]):
        raise Held(f"it changes {name}, which holds this loop's caps", "decision")


def _guard_checkout(path: str, disk: Disk) -> None:
    if disk.in_checkout(path):
        raise Held(f"it changes {disk.shown(path)}, which is in your own checkout and not in the worktree")


def _is_cache(path: str, disk: Disk) -> bool:
    """Whether the path lies in a cache that the system or a package manager fills again."""
    in_home = disk.under_home(path)
    if in_home is None:
        return bool(_SYSTEM_CACHE.fullmatch(path) or "__pycache__" in path.split("/"))
    # Some programs keep a token beside their cache.
    return bool(_HOME_CACHE.fullmatch(in_home)) and not any(
        secrets.is_store(each, disk) for each in (path, f"{path}/token")
    )


def _is_history(path: str, recursive: bool) -> bool:
    """Whether the path is `.git` or a part of it that cannot be rebuilt, unlike a stale lock or a hook."""
    names = path.split("/")
    if names[-1] == ".git" or (recursive and name_matches(".git", names[-1])):
        return True
    if ".git" not in names or names[-1].endswith(".lock"):
        return False
    return any(name_matches(part, names[names.index(".git") + 1]) for part in _HISTORY)


def _remove(command: Command, disk: Disk) -> None:
    options = Options(command.args, "-n -s --iterations --size" if command.program == "shred" else "")
    recursive = options.has("-r -R --recursive") or command.program not in ("rm", "unlink", "shred", "rmdir")
    for word in dict.fromkeys(options.operands):
        delete(word, command.scope, disk, recursive)


def _archive(command: Command, disk: Disk) -> None:
    """`tar --remove-files` and `zip -m` delete what they pack."""
    options = Options(command.args, "-f --file -C --directory --exclude")
    if options.has("--remove-files" if command.program == "tar" else "-m --move"):
        folder = options.value("-C --directory") or "."
        packed = options.operands
        if command.program == "zip":  # zip NAME FILE...
            packed = packed[1:]
        elif not options.has("-f --file"):  # tar czf NAME FILE...
            packed = packed[2:]
        for word in packed:
            delete(posixpath.join(folder, word), command.scope, disk)


def _truncate(command: Command, disk: Disk) -> None:
    for word in Options(command.args, "-s -r --size --reference").operands:
        write(word, command.scope, disk, "")


def _tee(command: Command, disk: Disk) -> None:
    options = Options(command.args)
    for word in options.operands:
        write(word, command.scope, disk, command.stdin or UNKNOWN, options.has("-a --append"))


def _dd(command: Command, disk: Disk) -> None:
    wipes = not {"if=/dev/zero", "if=/dev/null", "if=/dev/urandom", "if=/dev/random"}.isdisjoint(command.args)
    for word in command.args:
        if word.startswith("of="):
            write(word[3:], command.scope, disk, "" if wipes else UNKNOWN)


def _copy(command: Command, disk: Disk) -> None:
    """`cp`, `mv`, `ln` and `install`."""
    options = Options(command.args, "-t -S -m -o -g --target-directory --suffix --mode --owner --group")
    words = [*options.operands, *options.values("-t --target-directory")]
    if len(words) < 2:
        return
    *sources, target = words
    scope = command.scope
    is_discarded = target == "/dev/null" or disk.in_temp(f"{scope.path(target)}/x")
    for source in sources:
        if command.program == "mv" and not scope.in_container:
            path = scope.path(source)
            _guard_loopguard(path, disk, True)
            is_needed_there = _is_history(path, False) or _is_system(path) or _ACCESS.fullmatch(path)
            if is_needed_there or (is_discarded and not disk.in_project(scope.path(target))):
                delete(source, scope, disk)
            if disk.losses and disk.in_project(path):
                disk.losses.move(disk.real(path, follow=False), disk.real(scope.path(target)))
        text = disk.text(source, scope) if len(sources) == 1 else None
        for word in (target, posixpath.join(target, posixpath.basename(source))):
            write(word, scope, disk, UNKNOWN if text is None or (not text and source != "/dev/null") else text)


def _edit_in_place(command: Command, disk: Disk) -> None:
    options = Options(command.args, "-e -f --expression --file")
    if options.has("-i --in-place"):
        has_script = options.has("-e -f --expression --file")
        for word in options.operands if has_script else options.operands[1:]:
            write(word, command.scope, disk, f"\n{UNKNOWN}", append=True)


def _change_access(command: Command, disk: Disk) -> None:
    """Hold a change to a whole system or home folder, and an unsafe one to a file that guards the machine."""
    options = Options(command.args)
    is_unsafe = any(_UNSAFE_MODE.fullmatch(mode[:20]) for mode in options.operands[:1])
    for word in () if command.scope.in_container else options.operands:
        path = command.scope.path(word)
        if options.has("-R --recursive"):
            disk.note_destroyed(path, command.scope)
        if disk.is_state(path):
            _guard_loopguard(path, disk, False)
        if path in disk.temp or not disk.is_foreign(path):
            continue
        in_home = disk.under_home(path)
        is_wide = _SYSTEM_FOLDER.fullmatch(path.removesuffix("/*") or "/") or in_home in ("", "*")
        if is_wide and options.has("-R --recursive"):
            raise Held(f"{command.program} -R changes every file under {disk.shown(path)}")
        guards = _ACCESS.fullmatch(path) or _SETUP.fullmatch(path) or secrets.is_store(path, disk)
        if command.program == "chmod":
            is_harmful = is_unsafe and (guards or _SYSTEM_PROGRAM.fullmatch(path) or _is_system(path))
        else:
            is_harmful = guards and in_home is None
        if is_harmful:
            raise Held(f"{command.program} changes who may use {disk.shown(path)}, on which this machine relies")


def _is_system(path: str) -> bool:
    """Whether the path is one of the folders without which the machine does not start."""
    return bool(_SYSTEM_FOLDER.fullmatch(path)) and path.startswith(("/usr", "/etc", "/bin", "/sbin", "/lib", "/boot"))


def _git(command: Command, disk: Disk) -> None:
    """`git rm`, `clean` and `reset --hard` discard files, which outside the project no checkpoint holds."""
    git, scope = GitCall(command), command.scope
    options = Options(git.args, "-e --exclude")
    for word in options.operands if git.subcommand == "rm" and not options.has("--cached") else ():
        _guard_loopguard(scope.path(word), disk, False)
    if git.subcommand in _GIT_WRITES.split() and options.operands[:1] not in (["list"], ["show"]):
        _guard_checkout(disk.real(git.folder), disk)
    cleans = git.subcommand == "clean" and not options.has("-n --dry-run")
    if (cleans or (git.subcommand == "reset" and options.has("--hard") and disk.project)) and not scope.in_container:
        disk.note_destroyed(git.folder, scope)
        _guard_place(f"{git.folder}/{UNKNOWN}", f"{disk.real(git.folder)}/{UNKNOWN}", disk, True)


def _apply_patch(command: Command, disk: Disk) -> None:
    patch("\n".join([*command.args, command.stdin or ""]), command.scope, disk)


CHECKS = {
    "rm unlink shred rmdir srm rimraf del-cli trash trash-put": _remove,
    "tar zip": _archive,
    "truncate": _truncate,
    "tee sponge": _tee,
    "dd": _dd,
    "cp mv ln install": _copy,
    "sed gsed perl": _edit_in_place,
    "chmod chown chgrp setfacl": _change_access,
    "git": _git,
    "apply_patch applypatch": _apply_patch,
}
