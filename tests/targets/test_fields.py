import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelab.lab.errors import UsageError
from sidelab.targets.fields import (
    Bytes,
    Field,
    Integer,
    Polynomial,
    format_fields,
    pack_fields,
    parse_fields,
    unpack_fields,
)

ENCODINGS = st.one_of(
    st.builds(Integer, st.integers(1, 400)),
    st.builds(Bytes, st.integers(1, 40)),
    st.builds(Polynomial, st.integers(1, 9), st.integers(2, 1 << 60)),
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=4
)


@given(st.lists(ENCODINGS, max_size=4), st.integers(0))
def test_values_survive_the_wire_and_json(encodings, seed):
    fields = [Field(f"f{index}", encoding) for index, encoding in enumerate(encodings)]
    rng = np.random.default_rng(seed)
    written = format_fields(fields, {field.name: field.encoding.draw(rng) for field in fields})
    wire = pack_fields(fields, parse_fields(fields, written))
    assert len(wire) % 4 == 0
    assert format_fields(fields, unpack_fields(fields, wire)) == written


@given(ENCODINGS, JSON)
def test_any_json_is_taken_whole_or_refused_by_name(encoding, written):
    try:
        values = parse_fields([Field("f", encoding)], {"f": written})
    except UsageError as error:
        assert "'f'" in str(error)
    else:
        assert len(encoding.pack(values["f"])) == encoding.size


@pytest.mark.parametrize("written", ["0x01Ab", "1ab", " 01 AB\n"])
def test_hex_as_people_write_it(written):
    assert Integer(16).parse(written) == 0x1AB
