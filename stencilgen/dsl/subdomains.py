"""Boxes within a grid, to which an equation can be confined."""

from typing import Any

from stencilgen.dsl.dimensions import Dimension, SubDimension


class SubDomain:
    """A box within a grid, which `define` describes."""

    name: str

    def __init__(self, grid: Any) -> None:
        self.grid = grid
        parts = self.define(grid.dimensions)
        self.dimensions: tuple[Dimension, ...] = tuple(
            d if parts[d] == d else SubDimension.middle(f"i{d.name}", d, *parts[d][1:])
            for d in grid.dimensions
        )
        ends = [
            d.within(0, n - 1) if isinstance(d, SubDimension) else (0, n - 1)
            for d, n in zip(self.dimensions, grid.shape, strict=True)
        ]
        self.shape = tuple(max(last - first + 1, 0) for first, last in ends)

    def define(self, dimensions: tuple[Dimension, ...]) -> dict[Dimension, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{self.name}{self.dimensions}]"


class Domain(SubDomain):
    name = "domain"

    def define(self, dimensions: tuple[Dimension, ...]) -> dict[Dimension, Any]:
        return {d: d for d in dimensions}


class Interior(SubDomain):
    name = "interior"

    def define(self, dimensions: tuple[Dimension, ...]) -> dict[Dimension, Any]:
        return dict.fromkeys(dimensions, ("middle", 1, 1))
