"""Parsing rules for every command: no option is silently overridden, and -0.5 is a number."""

from collections import Counter
from itertools import islice
from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


def _list_value_options(command: TyperCommand | TyperGroup) -> list[TyperOption]:
    return [item for item in command.params if isinstance(item, TyperOption) and not item.is_flag]


def _reject_repeated_options(
    command: TyperCommand | TyperGroup, context: Any, arguments: list[str]
) -> None:
    _, _, occurrences = command.make_parser(context).parse_args(arguments.copy())
    counts = Counter(occurrences)
    for option in _list_value_options(command):
        if counts[option] > 1 and not option.multiple:
            context.fail(f"{option.opts[0]} is given {counts[option]} times. Give it only once.")


def _is_negative_number(token: str) -> bool:
    try:
        float(token)
    except ValueError:
        return False
    return token.startswith("-")


def _separate_negative_numbers(command: TyperCommand, arguments: list[str]) -> list[str]:
    """If a positional argument is a negative number, move all of them behind `--`."""
    value_counts = {
        name: option.nargs for option in _list_value_options(command) for name in option.opts
    }
    options: list[str] = []
    positionals: list[str] = []
    tokens = iter(arguments)
    for token in tokens:
        if token == "--":
            positionals += tokens
        elif token.startswith("-") and token != "-" and not _is_negative_number(token):
            options += [token, *islice(tokens, value_counts.get(token, 0))]
        else:
            positionals.append(token)
    if any(map(_is_negative_number, positionals)):
        return [*options, "--", *positionals]
    return arguments


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        args = _separate_negative_numbers(self, args)
        _reject_repeated_options(self, ctx, args)
        return super().parse_args(ctx, args)


class StrictGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _reject_repeated_options(self, ctx, args)
        return super().parse_args(ctx, args)
