"""Scalar symbols: Constants, and the spacings, origins and bounds that belong to dimensions.

`stand_in` lets a name such as `Symbol` or `sin` have a constructor of ours, and still be sympy's
class to `isinstance`.
"""

import inspect
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any, Self

import numpy as np
import sympy

from stencilgen.dsl import checks
from stencilgen.dsl.display import latex_name
from stencilgen.dsl.serialization import Serialisable
from stencilgen.exceptions import InvalidArgument, reject_extra, warn
from stencilgen.pickles import Entries

serial_numbers = count()  # They tell apart fields and Constants that have the same name.
_SIGNS = ("positive", "negative", "nonnegative", "nonpositive", "nonzero")


class ScalarSymbol(Serialisable, sympy.Symbol):
    """A symbol that equals another only if their classes, names and `_identity` agree."""

    is_Constant = is_Dimension = is_DiscreteFunction = is_AbstractFunction = False
    is_TimeFunction = is_SparseFunction = is_SparseTimeFunction = is_TimeDependent = False
    dimensions = indices = shape = ()
    _identity: tuple[Any, ...] = ()
    _pickled_as = "plain scalar"

    def __new__(cls, name: str | None = None, *_: Any, **__: Any) -> Self:
        name = checks.name_of(name, cls.__name__)
        return sympy.Symbol.__xnew__(cls, name, real=True)

    def _hashable_content(self) -> tuple[Any, ...]:
        return (self.name, *self._identity)

    def _description(self) -> Entries:
        return {"name": self.name} | super()._description()

    @property
    def function(self) -> Self:
        return self

    evaluate = function

    # sympy's printers go by class name, and have their own ideas about a `Dimension`.
    def _sympystr(self, printer: Any) -> Any:
        return printer._print_Symbol(self)

    _pretty = _sympystr

    def _latex(self, printer: Any) -> str:
        return latex_name(self.name)


class Variable(ScalarSymbol):
    """A number that an equation sets, or that `apply` is given. Those alike are equal.

    It takes sympy's assumptions about its sign, such as `positive=True`.
    """

    default_dtype: Any = np.float64

    def __new__(cls, name: str | None = None, *_: Any, **options: Any) -> Self:
        signs = {key: value for key, value in options.items() if key in _SIGNS}
        return sympy.Symbol.__xnew__(cls, checks.name_of(name, cls.__name__), real=True, **signs)

    def __init__(self, name: str, dtype: Any = None, is_const: bool = False, **extra: Any) -> None:
        self._signs = {key: extra.pop(key) for key in _SIGNS if key in extra}
        reject_extra(self, extra)
        self.dtype = checks.data_type(dtype or self.default_dtype, f"`{name}`")
        if np.dtype(self.dtype).kind == "c":
            raise InvalidArgument(f"`{name}` cannot be complex. Use a Constant or a Function.")
        self.is_const, self._identity = is_const, (self.dtype.__name__,)
        self._identity += tuple(f"{key}={value}" for key, value in self._signs.items())

    def _description(self) -> Entries:
        return super()._description() | self._signs


class Constant(ScalarSymbol):
    """A scalar whose value, `.data`, is read each time an Operator runs.

    Changing it needs no new compilation. `apply` also takes a value under its name.

    Parameters
    ----------
    name : str
        Its name in expressions and among the arguments of `apply`.
    value : number
        Its first value.
    dtype : dtype, optional
        Its type. By default it takes the precision of the equation that uses it.
    is_const : bool
        Accepted as in Devito, and without effect.

    Examples
    --------
    >>> from stencilgen import Constant
    >>> viscosity = Constant(name="nu", value=0.5)
    >>> viscosity.data = 0.25
    """

    is_Constant = True
    dtype: Any
    is_complex_valued: bool

    def __new__(
        cls,
        name: Any = None,
        value: Any = 0,
        dtype: Any = None,
        is_const: bool = True,
        **extra: Any,
    ) -> Self:
        name = checks.name_of(name, cls.__name__)
        if dtype is None:
            dtype = np.complex128 if isinstance(value, complex | np.complexfloating) else np.float64
        kind = checks.data_type(dtype, f"`{name}`")
        is_complex = np.dtype(kind).kind == "c"
        assumptions = {"complex": True} if is_complex else {"real": True}
        self: Self = sympy.Symbol.__xnew__(cls, name, **assumptions)
        self.dtype, self.is_complex_valued = kind, is_complex
        return self

    def __init__(
        self, name: str, value: Any = 0, dtype: Any = None, is_const: bool = True, **extra: Any
    ) -> None:
        if extra.pop("grid", None) is not None:
            warn("`grid` has no effect on a Constant.")
        reject_extra(self, extra)
        self._identity = (next(serial_numbers),)
        self.data, self.is_const = value, is_const

    @property
    def data(self) -> Any:
        """Its value, which may be changed between runs."""
        return self._value

    @data.setter
    def data(self, value: Any) -> None:
        self._value = self.converted(value)

    value = data

    def converted(self, value: Any) -> Any:
        """`value` in this Constant's type, or an error if that would change its meaning."""
        what = f"The value of `{self.name}`"
        value = value.data if isinstance(value, Constant) else value
        if self.is_complex_valued and isinstance(value, complex | np.complexfloating):
            return self.dtype(value)
        if np.dtype(self.dtype).kind in "fc":
            return self.dtype(checks.real(value, what, finite=False))
        return self.dtype(checks.whole_of_type(value, what, self.dtype))


class Spacing(ScalarSymbol):
    """The distance between neighbouring points: `h_x`, or `dt`.

    Parameters
    ----------
    name : str
        Its name, under which `apply` takes its value.

    Examples
    --------
    >>> from stencilgen import Dimension, Spacing
    >>> Dimension("z", spacing=Spacing("dz")).spacing
    dz
    """

    __signature__ = inspect.signature(lambda name: None)  # `__new__` also serves subclasses.
    dtype, is_const = np.float64, True


class Attribute(ScalarSymbol):
    """A number that describes a dimension."""

    def __init__(self, name: str, dimension: Any) -> None:
        self.dimension = dimension
        self._identity = (dimension,)


class Origin(Attribute):
    """The physical position of index 0: `o_x`. For time, it follows from `latest_time`."""

    @staticmethod
    def of(dimension: Any) -> "Origin":
        return Origin(f"o_{dimension.root.name}", dimension.root)


class FarEnd(Attribute):
    """The physical position at which the grid ends: `x_end`."""

    @staticmethod
    def of(dimension: Any) -> "FarEnd":
        return FarEnd(f"{dimension.root.name}_end", dimension.root)


class Minimum(Attribute):
    """The first index that a run visits: `x_m`."""


class Maximum(Attribute):
    """The last index that a run visits: `x_M`."""


class Size(Attribute):
    """The number of points in the domain: `x_size`."""


class GridValue(ScalarSymbol):
    """The "size", "spacing" or "origin" along an axis of the grid that `field` has in a run.

    An override of the field may bring another grid, so the value is looked up at each call.
    """

    def __new__(cls, field: Any, axis: int, quantity: str) -> Self:
        name = f"{field.name}_{field.grid.root.dimensions[axis].name}_{quantity}"
        if quantity == "size":
            return sympy.Symbol.__xnew__(cls, name, integer=True)
        return sympy.Symbol.__xnew__(cls, name, real=True)

    def __init__(self, field: Any, axis: int, quantity: str) -> None:
        self.field, self.axis, self.quantity = field, axis, quantity
        self._identity = (field.serial, axis, quantity)

    def on(self, grid: Any) -> int | float:
        """Its value for a field that lies on `grid`."""
        if self.quantity == "spacing":
            return grid.spacing_in_use(self.axis)
        return grid.shape[self.axis] if self.quantity == "size" else grid.origin[self.axis]


def _original_of(cls: Any) -> Any:
    """The sympy class that a stand-in means. Any other class, or a subclass, means itself."""
    return getattr(cls, "__dict__", {}).get("_original", cls)


@cache
def _metaclass(base: Any) -> type:
    """The metaclass of the stand-ins for classes whose own metaclass is `base`."""

    class StandIn(base):
        @property
        def __signature__(cls) -> inspect.Signature:
            return inspect.signature(cls._construct)

        def __call__(cls, *args: Any, **options: Any) -> Any:
            if _original_of(cls) is cls:
                return super().__call__(*args, **options)
            return cls._construct(*args, **options)

        def __instancecheck__(cls, value: Any) -> bool:
            return base.__instancecheck__(_original_of(cls), value)

        def __eq__(cls, other: object) -> bool:
            return _original_of(other) is _original_of(cls)

        def __hash__(cls) -> int:
            return type.__hash__(_original_of(cls))

    return StandIn


def stand_in(original: Any, construct: Callable[..., Any], name: str, doc: str) -> Any:
    """A class that calls `construct`, and means `original` to `isinstance`, `has` and `replace`."""
    if not isinstance(original, type):
        construct.__name__, construct.__qualname__, construct.__doc__ = name, name, doc
        return construct
    namespace = {"_original": original, "_construct": staticmethod(construct), "__doc__": doc}
    base: type = type(original)
    return _metaclass(base)(name, (original,), namespace | {"__module__": "stencilgen"})


def _symbol(name: str, dtype: Any = None, **assumptions: Any) -> Any:
    """A sympy symbol: a scalar that an equation sets, or that `apply` is given.

    Parameters
    ----------
    name : str
        Its name, under which `apply` takes its value.
    dtype : dtype, optional
        With this, it holds its values in that type, as a field does.
    **assumptions
        sympy's assumptions, such as `positive=True`.

    Examples
    --------
    >>> from stencilgen import Eq, Function, Grid, Operator, Symbol
    >>> f = Function(name="f", grid=Grid(shape=(2,)))
    >>> _ = Operator(Eq(f, Symbol("level"))).apply(level=3)
    >>> f.data.tolist()
    [3.0, 3.0]
    """
    if dtype is None:
        return sympy.Symbol(name, **assumptions)
    # sympy would take `dtype` for an assumption that holds, and so pass over the type.
    for implied in ("real", "integer", "commutative"):
        assumptions.pop(implied, None)
    return Variable(name, dtype, **assumptions)


Symbol = stand_in(sympy.Symbol, _symbol, "Symbol", _symbol.__doc__ or "")
