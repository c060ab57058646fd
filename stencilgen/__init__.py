"""A finite-difference compiler: from sympy equations to fast C."""

from stencilgen.builtins.reductions import inner, mmax, mmin, norm, sumall
from stencilgen.dsl.derivatives import Derivative, centered, left, right
from stencilgen.dsl.dimensions import Dimension, SpaceDimension, TimeDimension
from stencilgen.dsl.elementary import (
    Abs,
    Heaviside,
    Max,
    Min,
    Piecewise,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    ceiling,
    cos,
    cosh,
    cot,
    coth,
    csc,
    csch,
    erf,
    erfc,
    exp,
    floor,
    frac,
    gamma,
    ln,
    log,
    loggamma,
    root,
    sec,
    sech,
    sign,
    sin,
    sinc,
    sinh,
    sqrt,
    tan,
    tanh,
)
from stencilgen.dsl.equations import Eq, Inc
from stencilgen.dsl.fields import Buffer, Function, TimeFunction
from stencilgen.dsl.grid import Grid
from stencilgen.dsl.solve import solve
from stencilgen.dsl.sparse import SparseFunction, SparseTimeFunction
from stencilgen.dsl.symbols import Constant
from stencilgen.exceptions import (
    CompilationError,
    InvalidArgument,
    InvalidOperator,
    InvalidType,
    NonFinite,
    OutOfBounds,
    OutOfMemory,
    StencilgenError,
    Unsupported,
)
from stencilgen.operator import Operator
from stencilgen.settings import configuration, switchconfig

__version__ = "0.1.0"

__all__ = [  # noqa: RUF022
    # The language.
    "Grid", "Dimension", "SpaceDimension", "TimeDimension",
    "Function", "TimeFunction", "Buffer", "Constant", "SparseFunction", "SparseTimeFunction",
    "Eq", "Inc", "solve", "Derivative", "left", "right", "centered",
    # Elementary functions.
    "sin", "cos", "tan", "csc", "sec", "cot", "asin", "acos", "atan", "atan2",
    "sinh", "cosh", "tanh", "csch", "sech", "coth", "asinh", "acosh", "atanh",
    "exp", "log", "ln", "sqrt", "cbrt", "root", "erf", "erfc", "gamma", "loggamma", "sinc",
    "Abs", "sign", "Min", "Max", "floor", "ceiling", "frac", "Heaviside", "Piecewise",
    # Running.
    "Operator", "configuration", "switchconfig", "norm", "inner", "sumall", "mmax", "mmin",
    # Errors.
    "StencilgenError", "InvalidArgument", "InvalidType", "InvalidOperator", "Unsupported",
    "OutOfBounds", "OutOfMemory", "NonFinite", "CompilationError",
]  # fmt: skip
