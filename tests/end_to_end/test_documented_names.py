"""A program that follows the manual of 0.1.0 keeps working. The two lists beside this file only ever grow."""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import click
import pytest

from sidelab.campaigns.cli import main


def lines(name):
    return Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("line", lines("documented_names.txt"), ids=lambda line: line.partition("(")[0])
def test_a_name_takes_the_arguments_that_it_took(line):
    """In the list, `=` marks an argument that has a default, and `*` the start of the keywords."""
    name, listed = re.fullmatch(r"([^(]+)(?:\((.*)\))?", line).groups()
    found = resolve_name(name)
    if listed is None:
        return
    parameters = inspect.signature(found).parameters
    positional, _, keywords = (re.findall(r"\w+=?", part) for part in listed.partition("*"))
    now = [name for name in parameters if name != "self"]
    assert now[: len(positional)] == [each.rstrip("=") for each in positional]
    required = {each: None for each in [*positional, *keywords, "self"] if each in parameters}
    inspect.signature(found).bind(**required)
    inspect.signature(found).bind(**required | {each.rstrip("="): None for each in positional + keywords})


@pytest.mark.parametrize("line", lines("documented_options.txt"), ids=lambda line: line.split()[0])
def test_a_command_takes_the_options_that_it_took(line):
    name, *flags = line.split()
    command = main.get_command(click.Context(main), name)
    assert set(flags) <= {flag for option in command.params for flag in option.opts}
