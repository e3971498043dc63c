"""Correlated normal values."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxppc.core.arrays import AnyArray, as_floats, is_traced, safe_sqrt

_ROUNDING = 1e-6


def split_covariance(covariance: Any, names: Sequence[str]) -> tuple[AnyArray, AnyArray]:
    """Standard deviations, and a matrix M such that M M' is the correlation. A data frame is matched by its labels."""
    if hasattr(covariance, "loc"):
        if not set(covariance.index) == set(covariance.columns) == set(names):
            raise ValueError(f"The rows and columns of covariance must be labelled {list(names)}.")
        covariance = covariance.loc[list(names), list(names)]
    covariance = as_floats(covariance, "covariance")
    if covariance.shape != (len(names), len(names)):
        raise ValueError(f"covariance must have a row and a column for each of {list(names)}, not {covariance.shape}.")
    if not is_traced(covariance) and not (np.isfinite(covariance).all() and np.all(covariance.diagonal() >= 0)):
        raise ValueError("covariance must be finite and positive semi-definite, with variances on its diagonal.")
    sd = safe_sqrt(covariance.diagonal())
    # On the scale of correlations, one tolerance suits parameters of any size.
    scale = sd + (sd == 0)
    correlation = covariance / scale / scale[:, None]
    if is_traced(correlation):
        return sd, jnp.linalg.cholesky(correlation + jnp.diag(sd == 0))
    if not np.allclose(correlation, correlation.T, atol=_ROUNDING):
        raise ValueError("covariance must be symmetric. If you have one triangle, fill in the other.")
    values, vectors = np.linalg.eigh(correlation + np.diag(sd == 0))
    if values[0] < -_ROUNDING or np.any(covariance[sd == 0] != 0):
        raise ValueError(
            "covariance is not positive semi-definite: its correlations are impossible. Check its entries."
        )
    # The triangular root, as under a transformation, but found in a way that allows a singular matrix.
    upper: Any = np.linalg.qr((vectors * np.sqrt(np.maximum(values, 0))).T, mode="r")
    return sd, upper.T * np.where(upper.diagonal() < 0, -1, 1)


def correlate(mixing: AnyArray, independent: AnyArray) -> AnyArray:
    """Standard normal values `[effect, ...]` with the correlation M M', in full precision on any device."""
    return jnp.matmul(mixing, independent, precision="highest")
