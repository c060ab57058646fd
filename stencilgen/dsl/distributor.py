"""Devito's account of how a grid is shared between processes. Here, one has all of it."""

from typing import Any, NamedTuple

from stencilgen.dsl.dimensions import Dimension


class Points(NamedTuple):
    """The size of an axis: in all, and in this process."""

    glb: int
    loc: int


class Distributor:
    comm = None
    myrank, nprocs, nprocs_local = 0, 1, 1
    is_parallel = loc_empty = False

    def __init__(self, dimensions: tuple[Dimension, ...], shape: tuple[int, ...]) -> None:
        self.dimensions, self.ndim = dimensions, len(shape)
        self.shape = self.glb_shape = shape
        self.topology, self.mycoords = (1,) * self.ndim, (0,) * self.ndim
        self.glb_slices = {d: slice(0, n) for d, n in zip(dimensions, shape, strict=True)}


class Undivided:
    """What a Grid or a SubDomain says about the part of it that this process holds."""

    dimensions: Any
    shape: Any
    comm = topology = None

    @property
    def distributor(self) -> Distributor:
        return Distributor(self.dimensions, self.shape)

    @property
    def shape_local(self) -> tuple[int, ...]:
        return self.shape

    @property
    def size_map(self) -> dict[Dimension, Points]:
        return {d: Points(n, n) for d, n in zip(self.dimensions, self.shape, strict=True)}
