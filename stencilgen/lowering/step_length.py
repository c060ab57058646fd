"""Finds what stands for the time step in equations that do not hold the grid's own `dt`.

    Operator(step, subs={dt: k})      =>    the Constant k
    Operator(step, subs={dt: a*b})    =>    a symbol that each call sets to a*b
    u + Constant(name="dt")*f         =>    that Constant
    sin(grid.time).subs(dt, 0.1)      =>    0.1

The fields' clocks need it. Otherwise no time would pass, `grid.time` would jump when the step
changes, and a two-step scheme would go on from levels that lie the old step apart.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from stencilgen.dsl.dimensions import Dimension, dimensions_in
from stencilgen.dsl.expressions.differentiable import FieldAccess, plain
from stencilgen.dsl.expressions.search import fields_in, nodes
from stencilgen.dsl.symbols import Constant, Origin, Spacing
from stencilgen.ir.expr import DOUBLE
from stencilgen.lowering.symbols import SymbolTable


def find_dt_stand_ins(
    symbol_table: SymbolTable, values: Sequence[Any], replacements: Mapping[Any, Any]
) -> None:
    """Note them in the table. `values` are the right sides, after the `replacements` of `subs`."""
    parameters = symbol_table.parameters
    constants = [c for c in parameters if isinstance(c, Constant) and parameters[c].dtype == DOUBLE]
    for time in (dimension for dimension in symbol_table.indices if dimension.is_Time):
        dt = time.unit
        if dt in symbol_table.baked or (dt in parameters and dt not in replacements):
            continue
        namesake = next((constant for constant in constants if constant.name == dt.name), None)
        replaced = dt.subs(replacements) if dt in replacements else None
        step = replaced or _step_in_physical_time(values, time) or namesake
        if step is None:
            continue
        if step.is_number:
            symbol_table.baked[dt] = step
        elif step.as_coeff_Mul()[1] in (*constants, dt):
            symbol_table.dt_stand_ins[dt] = plain(step)
        elif not fields_in(step) and not dimensions_in(step):
            stand_in = symbol_table.dt_stand_ins[dt] = Spacing(f"({step})")
            symbol_table.dt_formulas[stand_in] = plain(step)


def _step_in_physical_time(values: Sequence[Any], time: Dimension) -> Any:
    """What has taken the place of `dt` in `grid.time`, which is `o_time + dt*time`; or None."""
    origin = Origin.of(time)
    for value in (value for value in values if origin in nodes(value)):
        for total in (plain(node) for node in nodes(value, skip=FieldAccess) if node.is_Add):
            scale, per_step = total.coeff(origin), total.coeff(time)
            if scale != 0 and per_step != 0:
                return per_step / scale * time.unit / time.spacing
    return None
