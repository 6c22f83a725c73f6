"""Options on the command line of an agent that takes them as `--name value` or `--name=value`."""


def has_flag(args: list[str], *flags: str) -> bool:
    """Whether one of `flags` is given."""
    return any(word.partition("=")[0] in flags for word in _options(args))


def value_of(args: list[str], *flags: str) -> str | None:
    """The last value given to one of `flags`."""
    options, value = _options(args), None
    for word, following in zip(options, [*options[1:], None], strict=False):
        name, equals, attached = word.partition("=")
        if name in flags:
            value = attached if equals else following
    return value


def add_last(args: list[str], *words: str) -> None:
    """Put options after all others, so that they win."""
    end = len(_options(args))
    args[end:end] = words


def _options(args: list[str]) -> list[str]:
    return args[: args.index("--")] if "--" in args else args
