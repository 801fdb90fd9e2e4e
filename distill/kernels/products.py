"""Matrix products, a tile of registers at a time.

At these sizes BLAS spends two fifths of its time repacking its operands. Samples must come in
multiples of `LANES`. A tile that would reach past the last row works on that row again.
"""

import numpy as np

from distill.arrays import Floats
from distill.kernels.activations import ONE, ZERO
from distill.kernels.compiler import inner, view
from distill.kernels.lanes import LANES, broadcast, fma, load, store, totals


@inner
def multiply(weights: Floats, x: Floats, bias: Floats, y: Floats) -> None:
    """y = weights·x + bias; an empty bias is zero."""
    last, has_bias = len(y) - 1, len(bias) > 0
    for i in range(0, y.shape[1], LANES):
        for a in range(0, len(y), 4):
            b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
            ya = yb = yc = yd = broadcast(ZERO)
            if has_bias:
                ya, yb = broadcast(bias[a]), broadcast(bias[b])
                yc, yd = broadcast(bias[c]), broadcast(bias[d])
            for k in range(len(x)):
                samples = load(x, k, i)
                ya = fma(broadcast(weights[a, k]), samples, ya)
                yb = fma(broadcast(weights[b, k]), samples, yb)
                yc = fma(broadcast(weights[c, k]), samples, yc)
                yd = fma(broadcast(weights[d, k]), samples, yd)
            store(y, a, i, ya)
            store(y, b, i, yb)
            store(y, c, i, yc)
            store(y, d, i, yd)


@inner
def multiply_transposed(dy: Floats, x: Floats, product: Floats) -> None:
    """product = dy·xᵀ, which sums over the samples."""
    for a in range(0, len(dy), 2):
        b = min(a + 1, len(dy) - 1)
        for c in range(0, len(x), 2):
            d = min(c + 1, len(x) - 1)
            ac = ad = bc = bd = broadcast(ZERO)
            for i in range(0, x.shape[1], LANES):
                ya, yb, xc, xd = load(dy, a, i), load(dy, b, i), load(x, c, i), load(x, d, i)
                ac, ad, bc, bd = fma(ya, xc, ac), fma(ya, xd, ad), fma(yb, xc, bc), fma(yb, xd, bd)
            product[a, c], product[a, d], product[b, c], product[b, d] = totals(ac, ad, bc, bd)


@inner
def row_sum(matrix: Floats, row: int) -> np.float32:
    """A plain loop may not reorder a sum to vectorise it."""
    whole, sums = matrix.shape[1] // LANES * LANES, broadcast(ZERO)
    for i in range(0, whole, LANES):
        sums = fma(load(matrix, row, i), broadcast(ONE), sums)
    total = totals(sums, sums, sums, sums)[0]
    for i in range(whole, matrix.shape[1]):
        total += matrix[row, i]
    return total


@inner
def squared_norm(vector: Floats) -> np.float32:
    matrix, whole, sums = (
        view(vector, 0, (1, len(vector))),
        len(vector) // LANES * LANES,
        broadcast(ZERO),
    )
    for i in range(0, whole, LANES):
        sums = fma(load(matrix, 0, i), load(matrix, 0, i), sums)
    total = totals(sums, sums, sums, sums)[0]
    for i in range(whole, len(vector)):
        total = fma(vector[i], vector[i], total)
    return total
