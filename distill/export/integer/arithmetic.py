"""Integer constants that stand for real arithmetic, and can never overflow.

A *unit* is the real value that an integer 1 stands for.
"""

import numpy as np
import torch

from distill.arrays import Array
from distill.export import operations as ops
from distill.export.integer.operations import (
    FRACTION_BITS,
    HIGHEST,
    LOWEST,
    MULTIPLIER_BITS,
    IntegerDense,
    Lookup,
    Rescale,
)
from distill.export.quantise import LEVELS
from distill.policies.activations import ACTIVATIONS
from distill.settings.schema import Activation

MOST_INPUTS = 2**15  # of one layer; more weights than this could overflow by their rounding alone
FRACTION = 2.0**-FRACTION_BITS
BOUNDED = {"tanh": 8.0, "sigmoid": 16.0, "softsign": 0.0}  # each within ±1, and flat from this on
_SUM_BITS, _MOST_SHIFT = 30, 24  # each leaves room for rounding
_TABLE_ERROR, _MOST_INTERVALS = 7e-4, 1024
_SELU_SCALE = 1.0507009873554805


def power_of_two(at_least: Array | float) -> Array:
    return np.asarray(2.0 ** np.ceil(np.log2(np.maximum(at_least, 2.0**-100))))


def rescale(gain: Array, offset: Array) -> Rescale:
    """For round(gain · x + offset). The zero crossing must lie within int16."""
    # A larger gain saturates on either side of its zero crossing anyway.
    reduction = np.minimum(1, HIGHEST / np.maximum(np.abs(gain), 1))
    gain, offset = gain * reduction, offset * reduction
    largest = np.maximum(np.abs(gain) / HIGHEST, (np.abs(offset) + 1) / (2**_SUM_BITS - 1))
    shift = np.clip(np.floor(-np.log2(largest)), 0, _MOST_SHIFT)
    whole = np.round(gain * 2**shift)
    # The offset follows the gain's rounding, so that the zero crossing stays where it is.
    offset = (
        offset * np.divide(whole, gain, out=2**shift, where=np.abs(whole) > 2**13) + 2**shift // 2
    )
    offset = np.clip(np.round(offset), -(2**_SUM_BITS), 2**_SUM_BITS)
    return Rescale(whole.astype(np.int16), offset.astype(np.int32), shift.astype(np.uint8))


def finest_unit(layer: ops.Dense, input_units: Array) -> float:
    """The smallest power of two that can serve as the unit of this layer's outputs."""
    step, largest = _least_step(layer, input_units)
    return float(power_of_two(max(step.max(), largest.max() / 2 ** (_SUM_BITS - MULTIPLIER_BITS))))


def weight_steps(layer: ops.Dense, input_units: Array, unit: float) -> tuple[Array, Array, Array]:
    """For each output: what 1 stands for in its sum, and the shift and multiplier to `unit`."""
    ratio = np.maximum(_least_step(layer, input_units)[0] / unit, 2.0**-_MOST_SHIFT)
    shift = np.floor(-np.log2(ratio))
    multiplier = np.ceil(ratio * 2 ** (shift + MULTIPLIER_BITS))
    return unit * multiplier / 2 ** (shift + MULTIPLIER_BITS), shift, multiplier


def integer_dense(layer: ops.Dense, input_units: Array, unit: float) -> IntegerDense:
    """`unit` is no finer than `finest_unit`."""
    step, shift, multiplier = weight_steps(layer, input_units, unit)
    weights = np.round(layer.weights * input_units / step[:, None])
    # Both shifts round down, and the halves make that the nearest on average. After the largest
    # multiplier the second shift is exact, and a half would turn a sum of 0 into 1.
    half = np.where(multiplier < 2**MULTIPLIER_BITS, unit / 2, 0)
    bias = np.round((layer.bias + half) / step) + 2**shift // 2
    largest = np.abs(weights).sum(1) * -LOWEST + np.abs(bias)
    assert (np.maximum(largest, (largest // 2**shift + 1) * multiplier) < 2**31).all()
    scaling = shift.astype(np.uint8), multiplier.astype(np.uint8)
    return IntegerDense(weights.astype(np.int8), bias.astype(np.int32), *scaling)


def lookup(function: Activation, unit: float) -> tuple[Lookup, float]:
    """The smallest table that is close enough for inputs of this unit, and its outputs' unit."""
    x, adds_relu = np.arange(LOWEST, HIGHEST + 2), function not in BOUNDED
    after = unit * (_SELU_SCALE if function == "selu" else 1) if adds_relu else FRACTION
    y = ACTIVATIONS[function](torch.tensor(x * unit)).numpy() / after - adds_relu * np.maximum(x, 0)
    y = y.clip(LOWEST, HIGHEST)
    if not y.round().any():
        return Lookup(np.zeros(0, np.int16), 0, 0, adds_relu), after
    tolerance = max(1.0, _TABLE_ERROR * min(1 / after, 2**13 if adds_relu else np.inf))

    def nodes(reach: int, step: int) -> Array:
        return np.arange(-(2**reach), 2**reach + 1, 2**step)

    def is_close(at: Array) -> bool:
        return bool(np.abs(np.interp(x, at, y[at - LOWEST]) - y).max() <= tolerance)

    reach = next(bits for bits in range(16) if is_close(nodes(bits, 0)))
    finest = max(0, reach + 1 - int(np.log2(_MOST_INTERVALS)))
    step = next((n for n in range(reach, finest, -1) if is_close(nodes(reach, n))), finest)
    table = y[nodes(reach, step) - LOWEST].round().astype(np.int16)
    return Lookup(table, reach, step, adds_relu), after


def _least_step(layer: ops.Dense, input_units: Array) -> tuple[Array, Array]:
    """For each output: the finest step of its weights, and the largest that it can be."""
    weights = np.abs(layer.weights * input_units)
    largest = weights.sum(1) * -LOWEST + np.abs(layer.bias)
    return np.maximum(weights.max(1) / LEVELS, largest / 2**_SUM_BITS), largest
