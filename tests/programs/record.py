"""Record what Devito computes for the programs.

From the `tests` folder, with a Python that has Devito 4.8.23:

    python -m programs.record [NAME ...]

With names, such as `fluids.darcy`, the records of the other programs are kept.
"""

import sys

import devito
import numpy as np

from . import RECORD, programs


def compact(result):
    """Single precision halves the file, and is finer than any comparison with it."""
    result = np.array(result)
    return result.astype({"f": np.float32, "c": np.complex64}.get(result.dtype.kind, result.dtype))


def main(names):
    known = programs()
    kept = known.keys() - names if names else ()
    record = {}
    if kept:
        with np.load(RECORD) as old:
            record = {key: old[key] for key in old if key.partition(":")[0] in kept}
    for name in names or known:
        print(name, flush=True)
        for i, result in enumerate(map(compact, known[name](devito))):
            if not (np.isfinite(result).all() and result.any()):
                sys.exit(f"Result {i} of {name} is not finite, or is all zero.")
            record[f"{name}:{i}"] = result
    np.savez_compressed(RECORD, **dict(sorted(record.items())))


if __name__ == "__main__":
    main(sys.argv[1:])
