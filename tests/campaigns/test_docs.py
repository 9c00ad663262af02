"""The manual's links lead somewhere, its commands parse, and its first examples run."""

import ast
import re
import shlex
from pathlib import Path

import click
import pytest

from sidelab.campaigns.cli import main
from support.command_line import sidelab

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.MULTILINE | re.DOTALL)


def listed_commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("sidelab ")]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert page == "README.md" or f"(docs/{page})" in text_of("README.md")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = PAGES[page].parent / (file or page)
        assert path.exists(), file
        assert not anchor or anchor in anchors(path), f"{file}#{anchor}"


@pytest.mark.parametrize("page", PAGES)
def test_commands_options_and_imports_exist(page):
    inline = [text.split() for text in re.findall(r"`sidelab ([a-z][^`]*)`", text_of(page))]
    for name, *arguments in listed_commands(page) + inline:
        command = main.get_command(click.Context(main), name)
        known = {
            "--help",
            *(flag for option in command.params for flag in option.opts + option.secondary_opts),
        }
        assert {word for word in arguments if re.fullmatch(r"--?[a-z][a-z-]*", word)} <= known, name
    for block in blocks(page, "python"):
        nodes = ast.parse(block).body
        imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and "sidelab" in node.module]
        exec(compile(ast.Module(imports, []), page, "exec"), {})


@pytest.mark.parametrize("page", ["runs.md", pytest.param("README.md", marks=pytest.mark.slow)])
def test_listed_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert listed_commands(page)
    for arguments in listed_commands(page):
        result = sidelab(*arguments)
        assert result.exit_code == 0, result.stderr


def test_the_python_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("python.md", "python")[0], names)
    assert names["answer"].outputs["a"].tolist() == [1] * 256
    assert names["milliamperes"].shape == (10, 500) and 42 < names["milliamperes"].mean() < 46
    assert "<img" in names["result"]._repr_html_()
