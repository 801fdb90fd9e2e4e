"""tanh(x) ≈ x·P(x²)/Q(x²): a minimax fit on [−9, 9], with relative error 2e-8.

Unlike libm's, it vectorises. The kernels and the C export both use it.
"""

# The coefficients of x², x⁴, x⁶ and x⁸; both polynomials start with 1.
NUMERATOR = (1.338398188e-01, 3.498997983e-03, 2.066129389e-05, 1.341986509e-08)
DENOMINATOR = (4.671730336e-01, 2.589021363e-02, 3.291041489e-04, 7.804747102e-07)
