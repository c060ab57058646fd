"""The pipeline: every pass, in the order in which they run.

A pass is a function from a Kernel to a Kernel. `_steps` lists them in five groups, each of which
takes the tree a stage nearer to C:

| The group settles | Afterwards |
|---|---|
| which stages there are | sweeps are fused, and some are added, as for precomputed fields |
| who runs their boxes, and when | each stage is a function, called by a phase or the tile driver |
| the arithmetic of each stage | no Stencil is left, and values that are used twice have names |
| the loops of each stage | no Sweep is left |
| where the data lives | all is declared, and a back end has only to spell the tree |

`op.passes` names those that ran for an Operator, and `op.diff(name)` shows what one changed.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from stencilgen.ir.context import context_members
from stencilgen.ir.expr import Parameter
from stencilgen.ir.kernel import Kernel, Target
from stencilgen.passes.activity import track_activity
from stencilgen.passes.cse import drop_dead_stores, name_subexpressions
from stencilgen.passes.denormals import flush_denormals
from stencilgen.passes.fusion import fuse_epilogues, fuse_sweeps, inline_producers
from stencilgen.passes.gpu.blocking import block_2_5d
from stencilgen.passes.gpu.inner_derivatives import store_inner_derivatives
from stencilgen.passes.gpu.offload import offload_sweeps, open_device
from stencilgen.passes.gpu.replay import replay_steps
from stencilgen.passes.gpu.streaming import stream_levels
from stencilgen.passes.gpu.tma import copy_by_tma
from stencilgen.passes.halos import lower_halos, split_halos
from stencilgen.passes.in_place import record_before_updating, update_in_place
from stencilgen.passes.layouts.addresses import apply_layouts
from stencilgen.passes.layouts.conversions import convert_layouts
from stencilgen.passes.licm import hoist_invariants, precompute_fields, tabulate_rows
from stencilgen.passes.loop_distribution import run_in_rounds
from stencilgen.passes.loops import loop_over_boxes, loop_over_weights, make_loops, wrap_time_slots
from stencilgen.passes.memory.casts import place_casts
from stencilgen.passes.memory.definitions import place_definitions
from stencilgen.passes.memory.live_ranges import find_iteration_locals
from stencilgen.passes.memory.memspace import map_onmemspace
from stencilgen.passes.memory.workspace import plan_workspace
from stencilgen.passes.memory.zeros import write_zeros
from stencilgen.passes.misfits import report_misfits
from stencilgen.passes.narrow import narrow_integers
from stencilgen.passes.outline import outline_stages, split_phases
from stencilgen.passes.profiling import count_flops, time_sections
from stencilgen.passes.reductions.accumulate import accumulate_reductions
from stencilgen.passes.reductions.partial_sums import sum_in_lanes
from stencilgen.passes.reductions.plan import plan_reductions
from stencilgen.passes.reductions.scans import expand_scans, expand_sorts
from stencilgen.passes.schedule import lower_schedules
from stencilgen.passes.schedule.transposes import plan_transposes
from stencilgen.passes.simplify import (
    contract_products,
    decode_fields,
    expand_stencils,
    factor_sums,
    reduce_strength,
)
from stencilgen.passes.sliding_window import materialise_operands
from stencilgen.passes.specialise import fix_strides, jam_rows, peel_rows
from stencilgen.passes.tiling import share_among_threads, tile_sweeps
from stencilgen.passes.time_tiling import tile_time
from stencilgen.passes.vectorize import peel_wrapped_points, vectorize_calls, vectorize_rows

Pass = Callable[[Kernel], Kernel]
UserPasses = Mapping[str, Sequence[Pass]]  # By the name of the pass that they follow.
LOWERING = "lowering"  # It makes the first tree, and so counts as a pass.


def _steps(target: Target, optimise: bool) -> list[tuple[Pass, bool]]:
    """Each pass, and whether it runs."""
    host, device = not target.device, bool(target.device)
    mpi = bool(target.distributions)  # Whether the grid is split over ranks.
    return [
        # Which stages there are.
        (partial(_for_ranks("distribute"), target=target, deep=host and optimise), mpi),
        (partial(_for_ranks("renumber_points"), target=target), bool(target.point_axes)),
        (precompute_fields, optimise),
        (partial(fuse_sweeps, across_grid=device), optimise),
        (inline_producers, optimise),
        (convert_layouts, True),
        (write_zeros, True),
        (find_iteration_locals, True),
        (split_halos, device),
        (partial(stream_levels, target=target), device),
        # Who runs their boxes, and when.
        (split_phases, True),
        (record_before_updating, host and optimise),
        (update_in_place, host and optimise),
        (run_in_rounds, host and optimise),
        (partial(plan_reductions, target=target), True),
        (fuse_epilogues, optimise),
        (partial(plan_transposes, target=target, unasked=optimise), True),
        (store_inner_derivatives, device and optimise and not mpi),
        (partial(time_sections, on_device=device), True),
        (flush_denormals, host),
        (tile_sweeps, host and (optimise or target.threaded)),
        (tile_time, host and optimise and not mpi),
        (_for_ranks("tile_between_exchanges"), host and optimise and mpi),
        (track_activity, host and optimise and not mpi),  # The driver would not see messages.
        (partial(_for_ranks("lower_exchanges"), target=target, overlap=optimise), mpi),
        (share_among_threads, target.threaded),
        (outline_stages, True),
        (loop_over_boxes, True),
        (lower_halos, host),
        # The arithmetic of each stage.
        (partial(expand_scans, target=target), True),
        (partial(expand_sorts, target=target), True),
        (reduce_strength, optimise),
        (tabulate_rows, host and optimise),
        (materialise_operands, host and optimise),
        (loop_over_weights, True),
        (expand_stencils, True),
        (factor_sums, optimise),
        (contract_products, optimise),
        (decode_fields, optimise),
        (name_subexpressions, True),
        (drop_dead_stores, optimise),
        (count_flops, True),
        # The loops of each stage.
        (block_2_5d, optimise and target.device == "blocks"),
        (offload_sweeps, device),
        (copy_by_tma, target.device == "blocks"),
        (partial(lower_schedules, target=target), True),
        (sum_in_lanes, host and optimise),
        (peel_wrapped_points, host and optimise),
        (vectorize_rows, host and optimise),
        (make_loops, True),
        (accumulate_reductions, True),
        (vectorize_calls, host and optimise),
        (wrap_time_slots, True),
        (apply_layouts, True),
        (partial(report_misfits, target=target), True),
        (hoist_invariants, optimise),
        (narrow_integers, optimise),
        # Where the data lives.
        (map_onmemspace, True),
        (partial(place_definitions, target=target), True),
        (partial(plan_workspace, target=target), True),
        (replay_steps, optimise and target.device == "blocks" and not mpi),
        (open_device, device),
        (place_casts, True),
    ]


def _for_ranks(name: str) -> Callable[..., Kernel]:
    """A pass of `mpi/`, which is imported only once a grid is split."""

    def step(kernel: Kernel, **options: object) -> Kernel:
        from stencilgen.passes import mpi

        return getattr(mpi, name)(kernel, **options)

    step.__name__ = name
    return step


def pipeline(target: Target, optimise: bool = True, own: UserPasses | None = None) -> list[Pass]:
    """The passes that run for a target, with the user's `own` among them.

    A user's pass keeps its place even where the one that it follows does not run.
    """
    chosen: list[Pass] = []
    for step, wanted in _steps(target, optimise):
        if wanted:
            chosen.append(step)
        if own:
            chosen.extend(own.get(name_of(step), ()))
    return chosen


def run_passes(
    kernel: Kernel, target: Target, optimise: bool = True, own: UserPasses | None = None
) -> Kernel:
    """Take a kernel from the tree that lowering made to one that a back end can spell."""
    for step in pipeline(target, optimise, own):
        kernel = step(kernel)
    return kernel


def name_of(step: Pass) -> str:
    """The name by which users know a pass: that of its function."""
    while hasattr(step, "func"):  # Such as a partial.
        step = step.func
    return getattr(step, "__name__", type(step).__name__)


def pass_names() -> list[str]:
    """The names of all passes that may run, for any target."""
    return [name_of(step) for step, _ in _steps(Target(), True)]


def for_long_run(kernel: Kernel, strides: Mapping[Parameter, int], l1_bytes: int) -> Kernel:
    """Specialise a finished kernel to the `strides` of its arrays, for a second build.

    The runtime asks for this once a run is long enough to repay it. See `specialise.py`. The result
    keeps the members of the context, so that it can take over the run that the first has set up.
    """
    kernel = kernel.with_launch(members=tuple(context_members(kernel)))
    return peel_rows(fix_strides(jam_rows(kernel, strides, room=l1_bytes * 4 // 5), strides))
