"""Move the arguments of offloaded functions into the memory where those run, and back.

    setup;  stage (offloaded): a[x] = b[x];  teardown
=>  setup: enter b; enter a    ...    teardown: leave a; leave b

The target says which functions are offloaded, and gives the statements. The host offloads none.
"""

from dataclasses import replace

from stencilgen.ir.kernel import Kernel
from stencilgen.ir.target import Target
from stencilgen.ir.traversal import arrays_in, arrays_written, map_functions


def map_onmemspace(kernel: Kernel, target: Target) -> Kernel:
    space = target.memory
    offloaded = [function for function in kernel.functions if space.offloads(function)]
    written = arrays_written(offloaded)
    arrays = [array for array in arrays_in(offloaded) if array.scope == "argument"]
    enter = [node for array in arrays for node in space.enter(array, array in written)]
    leave = [node for array in reversed(arrays) for node in space.leave(array, array in written)]
    kernel = map_functions(kernel, "setup", lambda f: replace(f, body=(*f.body, *enter)))
    return map_functions(kernel, "teardown", lambda f: replace(f, body=(*leave, *f.body)))
