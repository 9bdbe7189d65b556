"""Sparse Bayesian learning for y = D·s + noise, where atom k has the variance γₖ.

The dictionary D is `(..., rows, atoms)`, the variances are `(..., atoms)`, and the data are
`(..., rows, snapshots)`. Leading axes broadcast, and single precision stays single. Where atoms
or data share a variance, add up both of `update_sums` over them. Equation numbers are those of
Bai et al.; docs/method.md has the reference.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from protocol.arrays import Floats

Matrices = NDArray[Any]  # real or complex


def adjoint(matrices: Matrices) -> Matrices:
    return matrices.conj().mT


def model_covariance(dictionary: Matrices, variances: Floats, noise: Floats | float) -> Matrices:
    """Σ = D·diag(γ)·Dᴴ + σ²I of (7), (23) and (28) in Bai et al., `(..., rows, rows)`.

    The dictionary D is `(..., rows, atoms)`, the variances γ are `(..., atoms)`, and the noise
    variance σ² is a number or `(...)`. Leading axes broadcast.

    >>> model_covariance(np.eye(2), np.array([3.0, 0.0]), 1.0)
    array([[4., 0.],
           [0., 1.]])
    """
    signal = (dictionary * variances[..., None, :]) @ adjoint(dictionary)
    identity = np.eye(signal.shape[-1], dtype=signal.dtype)
    return np.asarray(signal + np.asarray(noise, signal.dtype)[..., None, None] * identity)


def update_sums(dictionary: Matrices, inverse: Matrices, data: Matrices) -> tuple[Floats, Floats]:
    """The numerator and denominator of (9), (12), (21) and (26), each `(..., atoms)`.

    They are Σ|dᴴΣ⁻¹y|² over the snapshots, and dᴴΣ⁻¹d: the power observed along an atom, and
    the power that the model expects there of one snapshot. `inverse` is Σ⁻¹, and the data y are
    `(..., rows, snapshots)`. Their ratio is SBL's update of the variances:

    >>> dictionary, data, variances = np.eye(2), np.array([[2.0], [0.0]]), np.ones(2)
    >>> for _ in range(20):
    ...     inverse = np.linalg.inv(model_covariance(dictionary, variances, noise=1.0))
    ...     observed, expected = update_sums(dictionary, inverse, data)
    ...     variances *= observed / expected
    >>> variances.round(2).tolist()
    [3.0, 0.0]
    """
    filters = inverse @ dictionary
    return _energy(adjoint(data) @ filters), _inner(dictionary, filters)


def posterior_mean(
    dictionary: Matrices, variances: Floats, inverse: Matrices, data: Matrices
) -> Matrices:
    """The amplitudes diag(γ)·DᴴΣ⁻¹y of (6), `(..., atoms, snapshots)`. `inverse` is Σ⁻¹."""
    return np.asarray(variances[..., None] * (adjoint(dictionary) @ (inverse @ data)))


def residual_energy(atoms: Matrices, data: Matrices) -> Floats:
    """Tr[(I − D·D⁺)·y·yᴴ] of (10), (22) and (27): what these atoms cannot explain, `(...)`.

    The atoms are `(..., rows, atoms)`, and the data are `(..., rows, snapshots)`.
    """
    return np.asarray(_energy(data - atoms @ (np.linalg.pinv(atoms) @ data)).sum(axis=-1))


def _inner(left: Matrices, right: Matrices) -> Floats:
    """Re(lᴴr) for each pair of columns."""
    return np.asarray(np.einsum("...rc,...rc->...c", left.conj(), right).real)


def _energy(columns: Matrices) -> Floats:
    return _inner(columns, columns)
