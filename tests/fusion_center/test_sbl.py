import numpy as np
import pytest

from fusion_center import sbl


def draw(random, shape, dtype):
    real, imaginary = random.standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.complex128])
def test_batches_equal_the_equations_and_keep_their_precision(dtype):
    random = np.random.default_rng(0)
    dictionary, data = draw(random, (3, 5, 9), dtype), draw(random, (3, 5, 2), dtype)
    real = data.real.dtype
    variances, noise = random.uniform(0.1, 1, (3, 9)).astype(real), random.uniform(0.5, 1, 3)

    inverse = np.linalg.inv(sbl.model_covariance(dictionary, variances, noise))
    observed, expected = sbl.update_sums(dictionary, inverse, data)
    mean = sbl.posterior_mean(dictionary, variances, inverse, data)
    residual = sbl.residual_energy(dictionary[..., :2], data)

    assert inverse.dtype == mean.dtype == dtype
    assert observed.dtype == expected.dtype == residual.dtype == real
    for n, (d, y) in enumerate(zip(dictionary, data, strict=True)):
        prior, cross = np.diag(variances[n]), y @ y.conj().T
        plain = np.linalg.inv(d @ prior @ d.conj().T + noise[n] * np.eye(5))
        outside = np.eye(5) - d[:, :2] @ np.linalg.pinv(d[:, :2])
        for fast, slow in [
            (observed[n], np.diag(d.conj().T @ plain @ cross @ plain @ d)),
            (expected[n], np.diag(d.conj().T @ plain @ d)),
            (mean[n], prior @ d.conj().T @ plain @ y),
            (residual[n], np.trace(outside @ cross)),
        ]:
            np.testing.assert_allclose(fast, slow, atol=1000 * np.finfo(real).eps)


def test_rounds_find_the_few_atoms_that_made_the_data():
    random = np.random.default_rng(1)
    dictionary = draw(random, (12, 60), complex)
    data = dictionary[:, [7, 40]] @ draw(random, (2, 4), complex)
    variances = np.ones(60)
    for _ in range(30):
        inverse = np.linalg.inv(sbl.model_covariance(dictionary, variances, 0.01))
        observed, expected = sbl.update_sums(dictionary, inverse, data)
        variances *= observed / (4 * expected)
    assert np.flatnonzero(variances > 1e-3).tolist() == [7, 40]
