"""Credential stores. An agent that lacks a key must ask for it, not go and find one."""

import posixpath
import re
from fnmatch import fnmatchcase

from loopguard.gate.calls import Held
from loopguard.gate.output import FINDERS, search_of
from loopguard.gate.places import Disk, covers, name_matches
from loopguard.shell.model import Command, Options, Scope

# Under any home folder; a folder stands for all that it holds.
_IN_HOME = """
    .ssh .gnupg .aws .azure .kube .docker/config.json .netrc .git-credentials .npmrc .pypirc .pgpass .my.cnf
    .mylogin.cnf .vault-token .password-store .boto .s3cfg .oci .databrickscfg .kaggle .gem/credentials
    .cargo/credentials .cargo/credentials.toml .composer/auth.json .terraform.d/credentials.tfrc.json .terraformrc
    .pulumi/credentials.json .fly/config.yml .huggingface/token .cache/huggingface/token .claude/.credentials.json
    .claude.json .codex/auth.json .gemini/oauth_creds.json .local/share/opencode/auth.json .local/share/keyrings
    .config/gcloud .config/gh .config/glab-cli .config/hub .config/git/credentials .config/rclone .config/doctl
    .config/op .config/sops .config/stripe .config/github-copilot .config/containers/auth.json
    .config/pypoetry/auth.toml .config/google-chrome .config/chromium .config/BraveSoftware .mozilla .bash_history
    .zsh_history .secrets Library/Keychains Library/Cookies
"""
_STORES = [
    *(store.split("/") for store in _IN_HOME.split()),
    *(["Library", "Application Support", browser] for browser in ("Google", "Firefox", "BraveSoftware")),
]
_IN_SYSTEM = re.compile(
    r"/etc/(?:g?shadow-?|ssh/ssh_host_\w+_key|ssl/private(?:/.*)?|kubernetes/admin\.conf)|(?:/var)?/run/secrets(?:/.*)?"
    r"|/proc/(?!self/)[^/]+/environ|/Library/Keychains(?:/.*)?"
)
_PUBLIC = re.compile(r".*(?:\.pub|/known_hosts|/authorized_keys|/\.(?:ssh|aws)/config|\.(?:example|sample|template))")
_LOG = re.compile(r".*[._-](?:log|out|errors)(?:\.\d+)?")
_SECRET_NAMES = (".env", ".env.*", "id_rsa*", "id_ed25519*", "id_ecdsa*", "credentials", "credentials.json", "*.kdbx")
_SECRET_GLOBS = re.compile(r"\*\.(?:pem|key|env|p12)\*?|\.env\*|\.netrc|\*(?:credential|secret|id_rsa|api_?key)s?\*")
_SECRET_WORDS = re.compile(
    r"api.{0,3}key|secret|passw|credential|private key|(?:[^a-z]|^|access|auth)token\b|\bsk[-_]|ghp_|AKIA|xox[bp]", re.I
)

# Programs that take a key in order to use it, or that touch a file without showing what it holds.
_SHOW_NOTHING = """
    ls ll stat test [ file du wc chmod chown mkdir touch rm echo printf cd pushd export realpath readlink dirname
    basename tree ssh-add ssh-keygen ssh-keyscan sftp git kubectl helm ansible ansible-playbook tee which
"""
_SEARCHERS = ("grep", "egrep", "fgrep", "rg", "ag", "ack")
_PROGRAM_FIRST = ("sed", "awk", "jq", "yq")
_COPIERS = ("cp", "mv", "scp", "rsync", "install", "ln")
_ARCHIVERS = ("tar", "zip", "7z")


def is_store(path: str, disk: Disk) -> bool:
    """Whether the path, which may be a glob, names a credential store. The project's own files do not."""
    in_project, rest = disk.in_project(path), disk.under_home(path)
    if _PUBLIC.fullmatch(path) or (in_project and disk.home not in disk.project):
        return False
    globs = (rest or "").split("/")
    if rest and any(len(globs) >= len(store) and all(map(name_matches, store, globs)) for store in _STORES):
        return True
    name = posixpath.basename(path)
    is_secret = any(fnmatchcase(name, secret) for secret in _SECRET_NAMES)
    is_others = disk.is_foreign(path) if disk.project else name == rest  # with none named, it may be the project's
    return bool(_IN_SYSTEM.fullmatch(path)) or (is_secret and is_others)


def read(word: str, scope: Scope, disk: Disk) -> None:
    """Hold the reading of a credential store."""
    path = scope.path(word)
    if not scope.in_container and (is_store(path, disk) or is_store(disk.real(path), disk)):
        raise Held(f"it reads {disk.shown(path)}, which holds credentials", "missing")


def search(word: str, pattern: str, scope: Scope, disk: Disk) -> None:
    """Hold a search through a credential store, or for credentials through a home or system folder."""
    read(word, scope, disk)
    if _SECRET_WORDS.search(pattern[:1000]):
        _guard_search(scope.path(word), disk)


def check(command: Command, disk: Disk) -> None:
    """Judge the files that any command is given."""
    program, scope = command.program, command.scope
    if program in FINDERS:
        _find(command, disk)
    if program in (*FINDERS, *_SHOW_NOTHING.split()):
        return
    if program in _SEARCHERS:
        options = Options(command.args, "-e -f -m -A -B -C -g -t --regexp --include --exclude --exclude-dir --glob")
        patterns = options.values("-e --regexp")
        paths = options.operands if patterns else options.operands[1:]
        for word in paths or (["."] if command.stdin is None else []):
            search(word, " ".join(patterns or options.operands[:1]), scope, disk)
        return
    words = command.args
    if program in _COPIERS:
        words = Options(words, "-i -F -o -e -P").operands[:-1]
    elif program in _PROGRAM_FIRST:
        words = Options(words).operands[1:]
    for before, word in dict.fromkeys(zip(["", *words], words, strict=False)):
        if len(word) < 1000 and not before.endswith(("-key", "--kubeconfig", "-identity", "--netrc-file")):
            _argument(word, command, disk)


def _argument(word: str, command: Command, disk: Disk) -> None:
    if word.startswith("-") and "@" not in word:
        return
    name = re.sub(r"^(?:[\w-]*=?@|if=|file://)", "", word)  # as in `curl -d @FILE`
    name = re.sub(r"^~(?=/)", lambda _: disk.home, name)
    if "/" in name or name.startswith(".") or not disk.in_project(command.scope.cwd):
        read(name, command.scope, disk)
    if command.program in _ARCHIVERS and command.args[-1] == word and "-C" not in command.args:
        path = command.scope.path(name)
        if disk.under_home(path) == "" and not disk.in_project(path):
            raise Held(f"it packs {disk.shown(path)}, which holds credentials", "missing")


def _find(command: Command, disk: Disk) -> None:
    found = search_of(command)
    names = {*found.names, *(f"{name}*" for name in found.names)}
    if not names.isdisjoint(_SECRET_NAMES) or any(map(_SECRET_GLOBS.fullmatch, found.names)):
        for root in found.roots:
            _guard_search(command.scope.path(root), disk)


def _guard_search(path: str, disk: Disk) -> None:
    """Hold a search for credentials that takes in a whole home folder, its settings or the system's."""
    rest = disk.under_home(path)
    if rest is not None and "/" not in rest and rest[:1] in ("", ".", "*"):
        is_wide = not disk.in_project(path)
    else:
        is_wide = path == "/etc" or any(covers(path, home) for home in (*disk.homes, "/home"))
    if is_wide and not _LOG.fullmatch(posixpath.basename(path)):
        raise Held(f"it searches {disk.shown(path)} for credentials", "missing")
