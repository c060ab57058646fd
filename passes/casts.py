"""Give each function a typed, restrict, aligned view of the arrays that it uses itself.

    stage: a[x] = b[x]    =>    stage: view b; view a (writable); a[x] = b[x]

A view goes in the narrowest team or function that covers its uses: per-thread scratch can be
found only from inside the team. An array that is only passed through gets none.
"""

from dataclasses import replace

from stencilgen.ir.context import stack_arrays
from stencilgen.ir.expr import Array
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Body, Team, View
from stencilgen.ir.traversal import arrays_in, arrays_written, find, map_bodies, transform


def place_casts(kernel: Kernel) -> Kernel:
    on_stack = set(stack_arrays(kernel))

    def with_views(body: Body, skipped: set[Array]) -> Body:
        written = arrays_written(body)
        return (*(View(a, a in written) for a in arrays_in(body) if a not in skipped), *body)

    def function(body: Body) -> Body:
        in_teams = {array for array in arrays_in(find(Team, body)) if array.scope == "thread"}
        others = on_stack | set(arrays_in(body)) - in_teams
        body = transform(
            body, Team, lambda team: [replace(team, body=with_views(team.body, others))]
        )
        return with_views(body, on_stack | in_teams)

    return map_bodies(kernel, function)
