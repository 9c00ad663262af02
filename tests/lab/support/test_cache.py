from concurrent.futures import ThreadPoolExecutor
from time import sleep

import pytest

from sidelab.lab.support.cache import cached, digest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SIDELAB_CACHE", str(tmp_path))


def test_an_entry_is_built_once_however_many_ask_at_a_time():
    builds = []

    def build():
        builds.append(sleep(0.1))
        return b"content"

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: cached("kind", "key", build), range(8))) == {b"content"}
    assert len(builds) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"?", lambda data: b""])
def test_a_damaged_entry_is_built_again(damage, tmp_path):
    cached("kind", "key", lambda: b"first")
    entry = tmp_path / "kind" / "key"
    entry.write_bytes(damage(entry.read_bytes()))
    assert cached("kind", "key", lambda: b"second") == b"second"
    assert cached("kind", "key", lambda: b"third") == b"second"


def test_a_digest_tells_parts_apart():
    assert len({digest(b"ab", b"c"), digest(b"a", b"bc"), digest("ab", "c"), digest(1), digest("1")}) == 5
