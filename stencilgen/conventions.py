"""The few cases in which Devito's number is wrong, and which number a program gets.

`import stencilgen` gives the right ones. `as_devito()` switches to Devito's, because packages that
were written for it are tuned to them. Read the choice as `conventions.current.NAME` where it is
needed; it may change after this module is imported.
"""

import difflib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields

from stencilgen.exceptions import suggestion, warn


@dataclass(frozen=True)
class Conventions:
    """Each member is true for the right number, and false for Devito's."""

    # `(k*u.dx).dx` at order 2 takes its flux between the points. Devito steps forward twice.
    compact_nested_derivatives: bool = True
    # `curl` between default vectors is stable. Devito's is one-sided, so that a wave grows.
    stable_curl: bool = True
    # A coefficient with no `space_order` leaves a derivative's order alone. Devito takes it to 1.
    ignore_default_order: bool = True
    # `grad(v).T` is the transposed matrix. Devito also mirrors each derivative in it.
    plain_tensor_transpose: bool = True
    # What is injected beyond an edge with no `bc` is dropped. In Devito it piles up in the halo.
    drop_injection_beyond_edges: bool = True
    # `f.avg()` counts each point once. Devito counts the centre for each axis.
    average_centre_once: bool = True
    # `div(grad(v))` of a vector is an error. Devito gives `grad(div(v))`, and not the Laplacian.
    refuse_divergence_of_gradient: bool = True
    # A keyword that a field does not know is an error. Devito ignores it.
    refuse_unknown_keywords: bool = True
    # `apply(u=v.forward)` is an error. Devito takes it for `v`.
    refuse_shifted_overrides: bool = True
    # Under MPI, `f.data.max()` is that of the whole field. In Devito it is that of the rank's part.
    global_data_reductions: bool = True


NATIVE = Conventions()
DEVITO = Conventions(*(False for _ in fields(Conventions)))

current = NATIVE

# Where this environment variable is 1, importing stencilgen calls `as_devito()`.
VARIABLE = "STENCILGEN_AS_DEVITO"


_ignored: set[str] = set()


def ignore_keywords(owner: str, names: Iterable[str], known: Collection[str]) -> None:
    """Warn of keywords that Devito passes over in silence, each once in the life of a process."""
    for name in sorted(set(names) - _ignored):
        _ignored.add(name)
        hint = f" {suggestion(name, known)}" if difflib.get_close_matches(name, known) else ""
        warn(f"{owner} has no argument `{name}`, and ignores it as Devito does.{hint}")
