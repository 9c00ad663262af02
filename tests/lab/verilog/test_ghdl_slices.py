"""Slices whose offset does not fit the bits of their variable."""

from sidelab.lab.verilog.ghdl_slices import with_wide_bounds
from support.many_modules import stimulus
from support.random_vhdl import differing, entity

DECLARED = """constant W: integer := 8; signal i: integer range 0 to 3 := 0;
    signal v: std_logic_vector(127 downto 0) := (others => '0');"""
N = "to_integer(ub(1 downto 0))"
BODIES = {
    "written": """process (clk) begin if rising_edge(clk) then if b(9) = '1' then
        v(48 + W * i + W - 1 downto 48 + W * i) <= a(7 downto 0); end if; end if; end process; y <= v;""",
    "read": "y <= v(127 downto 8) & a((i + 4) * W - 1 downto (i + 3) * W); v <= a & b;",
    "converted": f"y <= v(127 downto 8) & a({N} + 22 downto {N} + 15); v <= a & b;",
}


def test_high_slices_agree_with_ghdls_simulation():
    entities = {name: entity(name, DECLARED, f"i <= {N}; {body}") for name, body in BODIES.items()}
    assert differing(entities, stimulus(1, 32)) == []


def test_static_bounds_stay_as_they_are():
    text = b"""generic (N: natural := f(3)); constant K: integer := 2; -- v(w + 1 downto w)
        for i in 0 to 3 loop v(i * N + K downto i * N + K - 1) <= u(u'left downto u'left - 1); end loop;"""
    assert with_wide_bounds({"a.vhd": text}) == {"a.vhd": text}
