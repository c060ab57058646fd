"""Move each sweep into a function that runs it on any box.

sweep x in a..b: A    =>    call stage(a, b);    stage(x_lo, x_hi): sweep x in x_lo..x_hi: A
"""

from dataclasses import replace
from functools import cache

from stencilgen.ir.dependences import varying_in
from stencilgen.ir.expr import Parameter, Symbol
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Call, Callable, Expression, Node, Sweep
from stencilgen.ir.traversal import find, map_nodes, symbols_in


def outline_stages(kernel: Kernel) -> Kernel:
    stages: dict[Sweep, Callable] = {}
    names = {function.name for function in kernel.functions}

    @cache
    def ends(index: Symbol) -> tuple[Symbol, Symbol]:
        return Symbol(f"{index.name}_lo"), Symbol(f"{index.name}_hi")

    def outlined(sweep: Sweep) -> list[Node]:
        axes = tuple(replace(a, first=ends(a.index)[0], last=ends(a.index)[1]) for a in sweep.axes)
        general = replace(sweep, axes=axes)
        box = [end for axis in axes for end in ends(axis.index)]
        own = {*box, *varying_in(sweep), *(s.target for s in find(Expression, sweep.body))}
        outer = [s for s in symbols_in([general]) if s not in own and not isinstance(s, Parameter)]
        if general not in stages:
            name = sweep.label if sweep.label not in names else f"{sweep.label}_{len(names)}"
            while name in names:
                name += "_"
            names.add(name)
            stages[general] = Callable(name, "stage", (general,), (*outer, *box), sweep.comment)
        bounds = [end for axis in sweep.axes for end in (axis.first, axis.last)]
        return [Call(stages[general].name, (*outer, *bounds))]

    calling = map_nodes(kernel, Sweep, outlined)
    return replace(calling, functions=(*stages.values(), *calling.functions))
