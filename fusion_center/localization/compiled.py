"""Compiles the inner loops with numba. The first run does so, and later ones load the result."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numpy.typing import NDArray

Function = TypeVar("Function", bound=Callable[..., Any])

# A cached kernel is renewed only when its own file changes. So kernels that call each other share
# a file, and take what other modules define as arguments; `invert` alone is used by several.
OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "nogil": True}


def kernel(function: Function) -> Function:
    try:
        return cast(Function, njit(cache=True, **OPTIONS)(function))
    except RuntimeError:  # no folder is writable, as in a locked-down service
        return cast(Function, njit(**OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part of a kernel."""
    return cast(Function, njit(inline="always", **OPTIONS)(function))


@inlined
def invert(matrix: NDArray[Any]) -> float:
    """A small positive definite matrix in place, by Gauss–Jordan. Gives its determinant."""
    determinant = 1.0
    for k in range(len(matrix)):
        pivot = matrix[k, k].real
        determinant *= pivot
        matrix[k, k] = 1
        for j in range(len(matrix)):
            matrix[k, j] *= 1 / pivot
        for i in range(len(matrix)):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0
                for j in range(len(matrix)):
                    matrix[i, j] -= factor * matrix[k, j]
    return determinant
