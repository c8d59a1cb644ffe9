"""Cholesky factorization that keeps the columns in order and passes over the dependent ones."""

import numpy as np

from linmod.core.wide import Array

_LEAF = 64  # columns that LAPACK takes at once


def orthonormalize(gram: Array, floor: Array) -> tuple[Array, Array]:
    """Which columns of W to keep, and the U for which W U is orthonormal, given gram = W'W.

    A column is passed over where the earlier ones leave a sum of squares of `floor` or less.
    U has a column for each kept column, and rows of zeros for the others.
    """
    size = len(gram)
    if size <= _LEAF:
        try:
            inverse = np.linalg.inv(np.linalg.cholesky(gram).T)
        except np.linalg.LinAlgError:
            pass
        else:
            kept = inverse.diagonal() ** -2 > floor
            if kept.all():
                return kept, inverse
        if size == 1:
            return np.zeros(1, bool), np.zeros((1, 0))
    diagonal = gram.diagonal()
    if np.count_nonzero(gram) == np.count_nonzero(diagonal):
        kept = diagonal > floor
        inverse = np.zeros((size, kept.sum()))
        inverse[kept, np.arange(kept.sum())] = diagonal[kept] ** -0.5
        return kept, inverse
    half = size // 2
    first, top = orthonormalize(gram[:half, :half], floor[:half])
    overlap = top.T @ gram[:half, half:]
    second, bottom = orthonormalize(gram[half:, half:] - overlap.T @ overlap, floor[half:])
    inverse = np.zeros((size, top.shape[1] + bottom.shape[1]))
    inverse[:half, : top.shape[1]], inverse[half:, top.shape[1] :] = top, bottom
    inverse[:half, top.shape[1] :] = top @ -(overlap @ bottom)
    return np.concatenate([first, second]), inverse


def inverse_roots(grams: Array) -> Array:
    """The U of `orthonormalize` for many small matrices, stacked along the last axis; NaN where there is none."""
    inverse = np.zeros_like(grams)
    for j in range(len(grams)):
        overlap = np.einsum("ig,ikg->kg", grams[:j, j], inverse[:j, :j])
        inverse[j, j] = (grams[j, j] - np.einsum("kg,kg->g", overlap, overlap)) ** -0.5
        inverse[:j, j] = np.einsum("ikg,kg->ig", inverse[:j, :j], overlap) * -inverse[j, j]
    return inverse
