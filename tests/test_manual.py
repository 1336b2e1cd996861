"""Checks the manual's reference tables, links and example commands against the code."""

import re
from pathlib import Path

import pytest
import typer

from tools import command_tree, commands, reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND_PATTERN = re.compile(r"(?:^|`|sudo |bin/)hallservo ([a-z][^`\n#>&|]*)", re.MULTILINE)
parametrize_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.parametrize("name", reference.PAGE_RENDERERS)
def test_the_reference_tables_match_the_code(name):
    page = ROOT / "docs" / name
    assert page.read_text() == reference.render_page(page), "run `make docs`"


def get_anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@parametrize_page
def test_every_link_resolves(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in get_anchors(target), (path, anchor)


@parametrize_page
def test_every_documented_command_and_option_exists(page):
    root = typer.main.get_command(command_tree.build_command_group(commands))
    for line in COMMAND_PATTERN.findall(page.read_text()):
        tokens, command = line.split(), root
        while tokens and tokens[0] in getattr(command, "commands", ()):
            command = command.commands[tokens.pop(0)]
        if command is root:
            assert len(tokens) > 3, line  # A sentence that starts with the product's name.
            continue
        options = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        assert set(re.findall(r"--[a-z][\w-]*", " ".join(tokens))) <= options, line
