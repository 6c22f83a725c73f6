"""Recognise a `docker run` or `podman run` command line, and find the options that the user gave it."""

import os
from typing import NamedTuple

ENGINES = ("docker", "podman", "podman-remote")
WRAPPERS = ("sudo", "doas", "env")
WRAPPER_SWITCHES = ("-n", "-E", "--non-interactive", "--preserve-env")

# Options that take no value, from the help of docker 28 and podman 4. Every other one takes a value.
ENGINE_SWITCHES = frozenset(
    {"-D", "-v", "--debug", "--tls", "--tlsverify", "--version"}
    | {"-r", "--remote", "--syslog", "--noout", "--transient-store"}
)
RUN_SWITCHES = frozenset(
    {"-d", "-i", "-t", "-P", "-q", "--detach", "--disable-content-trust", "--env-host", "--help", "--http-proxy"}
    | {"--init", "--interactive", "--no-healthcheck", "--no-hostname", "--no-hosts", "--oom-kill-disable", "--passwd"}
    | {"--privileged", "--publish-all", "--quiet", "--read-only", "--read-only-tmpfs", "--replace", "--rm", "--rmi"}
    | {"--rootfs", "--sig-proxy", "--tls-verify", "--tty", "--unsetenv-all", "--use-api-socket"}
)
LONG_NAMES = {"-d": "--detach", "-i": "--interactive", "-t": "--tty", "-m": "--memory", "-e": "--env"}


class Option(NamedTuple):
    """One option, and the index of the word that names it."""

    name: str
    value: str
    position: int


class RunLine(NamedTuple):
    """A command line that starts a container."""

    engine_name: str
    engine: list[str]  # the words before `run`, which choose the engine
    head: list[str]  # the words up to and with `run`
    rest: list[str]  # its options, the image and the container's command
    options: list[Option]  # positions are in `rest`

    def values(self, name: str) -> list[str]:
        """Return every value given for an option, by its long name."""
        return [option.value for option in self.options if option.name == name]

    def is_on(self, name: str) -> bool:
        """Tell whether a switch is given and not set to false."""
        return any(value.lower() in ("true", "t", "1") for value in self.values(name)[-1:])


def parse_run_line(argv: list[str]) -> RunLine | None:
    """Return the parts of a container's command line, or None for any other command."""
    at = 0
    while at < len(argv) and (os.path.basename(argv[at]) in WRAPPERS or (at and _belongs_to_wrapper(argv[at]))):
        at += 1
    if at == len(argv) or os.path.basename(argv[at]) not in ENGINES:
        return None
    end = at + 1 + _read_options(argv[at + 1 :], ENGINE_SWITCHES)[1]
    for verb in (["run"], ["container", "run"]):
        if argv[end : end + len(verb)] == verb:
            rest = argv[end + len(verb) :]
            options = _read_options(rest, RUN_SWITCHES)[0]
            return RunLine(os.path.basename(argv[at]), argv[:end], argv[:end] + verb, rest, options)
    return None


def _belongs_to_wrapper(word: str) -> bool:
    return word in WRAPPER_SWITCHES or ("=" in word and word.partition("=")[0].isidentifier())


def _read_options(words: list[str], switches: frozenset[str]) -> tuple[list[Option], int]:
    """Read options as Go's pflag does, up to the first other word. Return them and that word's index."""
    options = []
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-", "--"):
        word, position = words[at], at
        at += 1
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            attached = bool(equals)
        else:  # -itm2g
            letter = 1
            while f"-{word[letter]}" in switches and word[letter + 1 : letter + 2] not in ("", "="):
                options.append(Option(LONG_NAMES.get(f"-{word[letter]}", f"-{word[letter]}"), "true", position))
                letter += 1
            name, value = f"-{word[letter]}", word[letter + 1 :].removeprefix("=")
            attached = letter + 1 < len(word)
        if not attached:
            value = "true" if name in switches else "".join(words[at : at + 1])
            at += name not in switches
        options.append(Option(LONG_NAMES.get(name, name), value, position))
    return options, at
