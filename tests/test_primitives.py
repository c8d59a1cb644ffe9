"""Both forms of each operation on rows, against plain arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linmod.core import primitives

pytestmark = [
    pytest.mark.parametrize("large", [False, True]),
    pytest.mark.parametrize("size", [1, 7, 64, 1031]),
]
PAIRS = np.array([(0, j) for j in range(6)] + [(1, 1), (2, 5), (3, 4), (5, 5), (1, 2)])


@pytest.fixture
def rows(size):
    """Five columns of a row-major matrix, their centres, Z, weights and codes."""
    random = np.random.default_rng(size)
    matrix, centres = random.normal(size=(size, 5)), random.normal(size=5)
    z = np.column_stack([np.ones(size), matrix - centres]).T
    return list(matrix.T), centres, z, random.uniform(1, 2, size), random.integers(0, 9, size)


def test_moments(rows, size, large):
    columns, centres, z, weights, _ = rows
    found = primitives.moments(columns, centres, weights, size, large)
    assert_allclose(found.gram, z * weights @ z.T, atol=1e-11)
    assert_array_equal([found.low, found.high], [np.min(columns, 1), np.max(columns, 1)])
    assert found.checksums.tolist() == list(map(primitives.checksum, columns))


@pytest.mark.parametrize("compensated", [False, True])
def test_adding_by_code(rows, large, compensated):
    columns, centres, z, weights, codes = rows
    found = primitives.add_by_code(columns, centres, weights, PAIRS, codes, 10, large, compensated)
    assert_allclose(found, np.eye(10)[codes].T @ (z[PAIRS].prod(axis=1) * weights).T, atol=1e-11)


def test_a_lone_pair_is_not_taken_for_a_count(rows, large):
    columns, centres, z, _, codes = rows
    found = primitives.add_by_code(columns, centres, None, np.array([(1, 1)]), codes, 10, large)
    assert_allclose(found[:, 0], z[1] ** 2 @ np.eye(10)[codes], atol=1e-11)


def test_weighing_by_code(rows, large):
    columns, centres, z, _, codes = rows
    table = primitives.with_room(np.random.default_rng(0).normal(size=(9, len(PAIRS))))
    found = primitives.weigh_by_code(columns, centres, PAIRS, codes, table, large)
    assert_allclose(found, (table[codes].T * z[PAIRS].prod(axis=1)).sum(axis=0), atol=1e-12)


def test_projecting(rows, size, large):
    columns, centres, z, *_ = rows
    factors = np.triu(np.random.default_rng(0).normal(size=(7, 6)), -1)
    linear, norms = primitives.project(columns, centres, factors, size, large)
    assert_allclose([linear, norms], [factors[0] @ z, ((factors[1:] @ z) ** 2).sum(axis=0)], atol=1e-11)


def test_exact_sums_keep_what_cancels_to_rounding(rows, size, large):
    first, second = rows[0][:2]
    columns, factors = [first, second, 0.1 + 0.3 * first + 0.7 * second], [0.1, 0.3, 0.7, -1.0]
    exact = [
        sum(Fraction(f) * Fraction(x) for f, x in zip(factors, (1, *row), strict=True))
        for row in np.transpose(columns)
    ]
    found = primitives.exact_sums(columns, np.array([factors]), size, large)[0]
    assert_allclose(found, np.array(exact, float), rtol=0, atol=1e-31)
