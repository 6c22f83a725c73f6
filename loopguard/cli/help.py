"""Help pages in the user's terms. Typer would show Python's types, such as `<bool>` and `<list[str]>`."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    """A command whose help names no Python type."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Print the help."""
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


class Group(TyperGroup):
    """The same for the list of commands."""

    def format_help(self, ctx: Any, formatter: Any) -> None:
        """Print the help."""
        _hide_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def _hide_types(parameters: list[Any]) -> None:
    for parameter in parameters:
        parameter.display_type = lambda *_, **__: None  # an option with a metavar shows that
        if parameter.param_type_name == "argument" and parameter.metavar:
            parameter._usage_display_name = lambda name=parameter.metavar: name
