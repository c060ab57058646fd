"""Names that Devito has and stencilgen does not. They import, and say so when they are used."""

from typing import Any, NoReturn

from stencilgen.exceptions import Unsupported

_REMEDIES = {
    "Coefficient Substitutions": "Give the derivative `weights=`.",
    "MatrixSparseTimeFunction": "Use a PrecomputedSparseTimeFunction.",
    "ReduceMinMax": "Use ReduceMin and ReduceMax.",
    "d45 div45 grad45": "Use a staggered grid, or write the rotated stencil with explicit indices.",
    "CheckpointOperator DevitoCheckpoint Revolver": "Save the levels that you need with `save=`.",
    "MPI CustomTopology": "Run in one process, with OpenMP.",
    "CustomDimension BlockDimension IncrDimension ModuloDimension MultiSubDimension "
    "StencilDimension VirtualDimension TempFunction": (
        "It is a part of Devito's compiler; use a Dimension or a Function."
    ),
}


def placeholder(name: str) -> Any:
    """A stand-in for the name, or None if Devito does not have it either."""
    remedy = next((text for names, text in _REMEDIES.items() if name in names.split()), None)

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise Unsupported(f"stencilgen does not have Devito's `{name}`. {remedy}")

    def attribute(_: type, wanted: str) -> NoReturn:
        if wanted.startswith("_"):
            raise AttributeError(wanted)
        refuse()

    kind = type("Missing", (type,), {"__call__": refuse, "__getattr__": attribute})
    return None if remedy is None else kind(name, (), {})
