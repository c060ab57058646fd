"""Each program gives the numbers that Devito gives. `record.py` writes those down."""

import numpy as np
import pytest
from helpers import relative_error

import stencilgen

from . import RECORD, programs

# Relative to the largest value of a result. For doubles, the rounding of the record sets it.
TOLERANCES = {"float32": 1e-5, "complex64": 1e-5, "float64": 2e-7, "complex128": 2e-7}


@pytest.fixture(scope="module")
def record():
    results = {}
    with np.load(RECORD) as stored:
        for key in stored:
            results.setdefault(key.partition(":")[0], []).append(stored[key])
    return results


def test_the_record_holds_exactly_these_programs(record):
    assert record.keys() == programs().keys()


@pytest.mark.parametrize("name", programs())
def test_program_agrees_with_devito(name, record):
    results = map(np.asarray, programs()[name](stencilgen))
    for i, (found, expected) in enumerate(zip(results, record[name], strict=True)):
        assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind), i
        assert relative_error(found, expected) <= TOLERANCES.get(found.dtype.name, 0), i
