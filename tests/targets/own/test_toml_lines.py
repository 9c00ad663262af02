"""The lines of a description's keys, however its TOML is written."""

import pickle
import tomllib

import pytest

from sidelab.targets.own.toml_lines import read_toml

TEXT = '''# [not] = a "table
a = """two
lines = [ \\""" {"""
[core . 'x.y']  # ]
"b = c" = '#'
when = 1979-05-27 07:32:00
list = [
    1,  # ,
    [2, {deep = 3}],

    { e = "}", f.g = ['\\'] },
]
[[operations.run]]
wait = 1
[operations.run.with]
h = 0
[[ operations.run ]]
wait = 2'''


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_each_key_and_item_has_its_line(end):
    whole = pickle.loads(pickle.dumps(read_toml(TEXT.replace("\n", end), "my.toml")))
    assert whole == tomllib.loads(TEXT)
    core, steps = whole["core"]["x.y"], whole["operations"]["run"]
    assert (core.file, core.line) == ("my.toml", 4)
    assert core.lines == {"b = c": 5, "when": 6, "list": 7, ("list", 0): 8, ("list", 1): 9, ("list", 2): 11}
    assert core["list"][1][1].line == 9
    assert core["list"][2]["f"].lines["g"] == 11
    assert [step.lines["wait"] for step in steps] == [14, 18]
    assert steps[0]["with"].lines == {"h": 16}
    assert whole["operations"].lines["run", 1] == 17


def test_random_layouts_keep_their_lines(rng):
    values = ['"]"', "'{'", '"""\n=\n"""', "[\n1, # ]\n[]\n]", "{ x = [\n] }", "-1.5e3", '""', "''''a'\n'''"]
    for _ in range(200):
        text, lines = "", {}
        for key in "abcdef":
            text += rng.choice(["", "\n", "# '\n", " \t"])
            lines[key] = text.count("\n") + 1
            text += f"{key}{rng.choice(['=', ' = '])}{rng.choice(values)}{rng.choice(['', ' #['])}\n"
        assert {key: read_toml(text, "").lines[key] for key in lines} == lines
