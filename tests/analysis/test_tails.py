import numpy as np
import pytest
from scipy import special

from sidelab.analysis.tails import beta_cdf, beta_quantile, poisson_cdf

CHANCES = np.array([1e-250, 1e-30, 1e-12, 1e-5, 0.01, 0.1, 0.5, 0.9, 0.999])


@pytest.mark.parametrize("a", [0.5, 1, 4, 249, 1e4, 5e7])
@pytest.mark.parametrize("b", [0.5, 1, 4, 127.5, 3000])
def test_the_beta_distribution_is_scipys(a, b):
    points = np.append(special.betaincinv(a, b, CHANCES[1:]), [0, 1, 0.3])
    assert beta_cdf(a, b, points) == pytest.approx(special.betainc(a, b, points), rel=1e-5, abs=1e-290)
    assert 1 - beta_quantile(a, b, 1e-12) == pytest.approx(1 - special.betaincinv(a, b, 1e-12), rel=1e-6)


@pytest.mark.parametrize("count", [0, 1, 15, 4095])
def test_the_poisson_distribution_is_scipys(count):
    for mean in 0, np.inf, *special.chdtri(2 * count + 2, CHANCES) / 2:
        assert poisson_cdf(count, mean) == pytest.approx(
            special.chdtrc(2 * count + 2, 2 * mean), rel=1e-8, abs=0
        )
