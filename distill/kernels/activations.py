"""tanh, exp and the activations, written so that loops over them vectorise; libm's do not."""

import numpy as np
from numpy import float32 as f32

from distill.arrays import Floats
from distill.kernels.compiler import VECTOR, Interface, inner
from distill.kernels.lanes import fma
from distill.maths.tanh import DENOMINATOR, NUMERATOR

FORWARD, BACKWARD = Interface(VECTOR, VECTOR), Interface(VECTOR, VECTOR, VECTOR)
activate, multiply_by_derivative = FORWARD.call, BACKWARD.call

P1, P2, P3, P4 = map(f32, NUMERATOR)
Q1, Q2, Q3, Q4 = map(f32, DENOMINATOR)
E3, E4, E5, E6 = f32(1 / 6), f32(1 / 24), f32(1 / 120), f32(1 / 720)
_LN_2, _LOG2_E, _EXP_LIMIT = f32(np.log(2)), f32(1 / np.log(2)), f32(87)
ZERO, HALF, ONE, TWO, NINE = f32(0), f32(0.5), f32(1), f32(2), f32(9)


@inner
def tanh(x: f32) -> f32:
    x = NINE if x > NINE else x
    x = -NINE if x < -NINE else x
    s = x * x
    numerator = fma(s, fma(s, fma(s, fma(s, P4, P3), P2), P1), ONE)
    return x * numerator / fma(s, fma(s, fma(s, fma(s, Q4, Q3), Q2), Q1), ONE)


@inner
def exp(x: f32) -> f32:
    """2ⁿ·eʳ, with 2ⁿ built from its bits and eʳ from its series. It saturates at e^±87."""
    x = _EXP_LIMIT if x > _EXP_LIMIT else x
    x = -_EXP_LIMIT if x < -_EXP_LIMIT else x
    n = np.floor(x * _LOG2_E + HALF)
    r = fma(n, -_LN_2, x)
    series = fma(r, fma(r, fma(r, fma(r, fma(r, fma(r, E6, E5), E4), E3), HALF), ONE), ONE)
    # NaN cannot be cast to an integer; it reaches the result through the series.
    exponent = np.int32(n if n < TWO * _EXP_LIMIT else ZERO)
    return series * np.int32((exponent + 127) << 23).view(f32)


def tanh_forward(values: Floats, derivatives: Floats) -> None:
    for i in range(len(values)):
        values[i] = tanh(values[i])


def tanh_backward(gradient: Floats, activated: Floats, derivatives: Floats) -> None:
    for i in range(len(gradient)):
        gradient[i] *= ONE - activated[i] * activated[i]


def relu_forward(values: Floats, derivatives: Floats) -> None:
    for i in range(len(values)):
        values[i] = ZERO if values[i] < ZERO else values[i]


def relu_backward(gradient: Floats, activated: Floats, derivatives: Floats) -> None:
    for i in range(len(gradient)):
        gradient[i] *= ONE if activated[i] > ZERO else ZERO


def elu_forward(values: Floats, derivatives: Floats) -> None:
    for i in range(len(values)):
        t = tanh(HALF * values[i])
        values[i] = TWO * t / (ONE - t) if values[i] < ZERO else values[i]  # = eˣ − 1


def elu_backward(gradient: Floats, activated: Floats, derivatives: Floats) -> None:
    for i in range(len(gradient)):
        gradient[i] *= ONE if activated[i] > ZERO else activated[i] + ONE


def silu_forward(values: Floats, derivatives: Floats) -> None:
    """Its result does not give its derivative, which goes into `derivatives` if that has room."""
    for i in range(len(derivatives)):
        sigmoid = ONE / (ONE + exp(-values[i]))
        values[i] *= sigmoid
        derivatives[i] = fma(values[i], ONE - sigmoid, sigmoid)
    for i in range(0 if len(derivatives) else len(values)):
        values[i] *= ONE / (ONE + exp(-values[i]))


def silu_backward(gradient: Floats, activated: Floats, derivatives: Floats) -> None:
    for i in range(len(gradient)):
        gradient[i] *= derivatives[i]


ACTIVATIONS = {
    "tanh": (tanh_forward, tanh_backward),
    "relu": (relu_forward, relu_backward),
    "elu": (elu_forward, elu_backward),
    "silu": (silu_forward, silu_backward),
}
