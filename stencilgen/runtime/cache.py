"""Keeps built libraries on disk, under the hash of everything that went into them.

There are no locks, so a killed process can block nobody. Each build has a folder of its own,
and its library is renamed into place whole, under the hash of its contents. Processes that
build the same kernel at once do the work twice, and agree.
"""

import atexit
import contextlib
import ctypes
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Protocol

from stencilgen.exceptions import CompilationError, warn
from stencilgen.settings import configuration

_ABANDONED_AFTER = 24 * 3600  # Seconds, after which an unfinished build is taken for dead.


class Builder(Protocol):
    @property
    def identity(self) -> str: ...

    @property
    def suffix(self) -> str: ...

    def build(self, source: Path, library: Path) -> None: ...


def load(source: str, builder: Builder, mode: int = ctypes.DEFAULT_MODE) -> ctypes.CDLL:
    """The library for this source, loaded."""
    library = built(source, builder)
    with _explaining_failure(library.parents[1]):
        return ctypes.CDLL(str(library), mode)


def built(source: str, builder: Builder) -> Path:
    """The library for this source, built now unless a whole one is in the cache.

    The source and the compiler's messages lie beside it.
    """
    entry = _folder() / _digest(f"{builder.identity}\n{source}".encode())
    for library in entry.glob("*.so"):
        with contextlib.suppress(OSError):
            if _digest(library.read_bytes()) == library.stem:
                return library
    with _explaining_failure(entry.parent):
        return _build(source, builder, entry)


@contextlib.contextmanager
def _explaining_failure(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CompilationError(
            f"The built Operator could not be stored in or loaded from `{folder}`: {error}. "
            "Set STENCILGEN_CACHE_DIR to a folder that has room, and from which programs may run."
        ) from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _build(source: str, builder: Builder, entry: Path) -> Path:
    builds = entry.parent / "building"
    builds.mkdir(exist_ok=True)
    for old in builds.iterdir():
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(old)
    with tempfile.TemporaryDirectory(dir=builds, ignore_cleanup_errors=True) as folder:
        code, library = Path(folder, f"kernel{builder.suffix}"), Path(folder, "kernel.so")
        code.write_text(source)
        builder.build(code, library)
        entry.mkdir(exist_ok=True)
        for record in filter(Path.exists, (code, code.with_suffix(".log"))):
            record.replace(entry / record.name)
        return library.replace(entry / f"{_digest(library.read_bytes())}.so")


def _folder() -> Path:
    """A folder that only this user can write, since what is in it gets run."""
    base = configuration["cache-dir"]
    base = base or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "stencilgen")
    folder = Path(os.path.abspath(os.path.expanduser(base)), "kernels")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        facts = folder.stat()
        if (
            facts.st_uid == os.geteuid()
            and not facts.st_mode & 0o022
            and os.access(folder, os.W_OK)
        ):
            return folder
        problem = "it is read-only, or others can write it"
    except OSError as error:
        problem = str(error.strerror)
    warn(
        f"The cache `{folder}` cannot be used ({problem}), so Operators are built anew in each "
        "process. Set STENCILGEN_CACHE_DIR to a folder of your own."
    )
    return _temporary_folder(os.getpid())


@cache
def _temporary_folder(owner: int) -> Path:
    folder = tempfile.mkdtemp(prefix="stencilgen-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves it to its parent.
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)
