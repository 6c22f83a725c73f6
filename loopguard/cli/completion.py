"""`--install-completion` and `--show-completion`, for the user's login shell."""

import os
from pathlib import Path

import click
from click.shell_completion import get_completion_class

from loopguard.errors import UsageError

# Where each shell's script is kept, and the start-up file that must read it. fish reads its own folder.
_PLACES = {
    "bash": ("~/.bash_completions/loopguard.sh", "~/.bashrc"),
    "zsh": ("~/.zfunc/_loopguard", "~/.zshrc"),
    "fish": ("~/.config/fish/completions/loopguard.fish", None),
}


def script(program: click.Command) -> str:
    """The completion script."""
    completion = get_completion_class(_shell())
    assert completion is not None
    return completion(program, {}, "loopguard", "_LOOPGUARD_COMPLETE").source()


def install(program: click.Command) -> str:
    """Write the script, have the shell read it, and say so."""
    shell = _shell()
    place, start_up = _PLACES[shell]
    path = Path(place).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(script(program), encoding="utf-8")
    if start_up:
        line = f"source {place}" if shell == "bash" else f"autoload -Uz compinit && compinit; source {place}"
        with Path(start_up).expanduser().open("a+b") as file:
            file.seek(0)
            if line.encode() not in file.read().splitlines():
                file.write(f"\n{line}\n".encode())
    return f"Completion for {shell} is installed in {path}. It works in each new terminal."


def _shell() -> str:
    shell = os.path.basename(os.environ.get("SHELL", ""))
    if shell not in _PLACES:
        raise UsageError(f"there is no completion for the shell '{shell}'. Set SHELL to bash, zsh or fish")
    return shell
