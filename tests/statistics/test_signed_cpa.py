import numpy as np

from sidelab.analysis.signed_cpa import correlation_by_class


def test_it_matches_numpy_and_a_constant_correlates_with_nothing(rng):
    table = rng.integers(15, size=(300, 5000)).astype(np.uint8)
    table[:, 7] = 3
    classes = rng.integers(1, 290, size=2000)
    values = 1e6 + rng.normal(size=2000) - table[classes, 1]
    found = correlation_by_class(values, classes, table.__getitem__)
    expected = [np.corrcoef(values, table[classes, guess])[0, 1] for guess in range(7)]
    assert np.allclose(found[:7], expected, atol=1e-5)
    assert found[7] == 0
    assert not correlation_by_class(np.ones(2000), classes, table.__getitem__).any()
