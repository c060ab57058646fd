"""Finds the C compiler, and has codepy build a shared library with it."""

import contextlib
import io
import logging
import os
import platform
import shlex
import shutil
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

from stencilgen.exceptions import CompilationError
from stencilgen.settings import log

HEADER = Path(__file__).with_name("support.h")

# Not -ffast-math: linking with it makes the whole process flush denormals. The passes place the
# multiply-adds, so that a vector loop and its remainder give the same bits.
_REQUIRED = [
    "-std=c11", "-O3", "-fPIC", "-pipe", "-ffp-contract=off",
    "-fno-math-errno", "-fno-trapping-math", "-fno-signed-zeros",
]  # fmt: skip
_REMEDY = (
    "Install gcc or clang (on Debian, `apt install gcc`), or name a working compiler in "
    "`configuration['compiler']`, STENCILGEN_COMPILER or CC."
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    optional_flags: tuple[str, ...]  # Dropped if the compiler turns out not to have them.

    @staticmethod
    def find(requested: str | None, openmp: bool) -> "Compiler":
        requested = requested or os.environ.get("CC")
        for candidate in [str(requested)] if requested else ["gcc", "clang", "cc"]:
            program, *flags = (
                [candidate] if shutil.which(candidate) else shlex.split(candidate) or [""]
            )
            if path := shutil.which(program):
                optional = ["-march=native", "-fopenmp-simd"] + ["-fopenmp"] * openmp
                optional += ["-mprefer-vector-width=512"] * ("avx512f" in _processor())
                return Compiler((path, *flags), tuple(optional))
        sought = f"The C compiler `{requested}` was not" if requested else "No C compiler was"
        raise CompilationError(f"{sought} found. {_REMEDY}")

    @property
    def identity(self) -> str:
        """Everything besides the source that decides what a build gives."""
        program = os.stat(self.command[0])
        facts = (self, _REQUIRED, program.st_size, program.st_mtime_ns, _processor(), _header())
        return repr(facts)

    def build(self, source: Path, library: Path) -> None:
        output = self._attempt(source, library, self.optional_flags)
        if output is not None:
            flags = tuple(
                flag for flag in self.optional_flags if self._accepts(flag, library.parent)
            )
            if flags != self.optional_flags and self._attempt(source, library, flags) is None:
                dropped = " ".join(flag for flag in self.optional_flags if flag not in flags)
                log(
                    logging.WARNING,
                    f"`{self.command[0]}` lacks {dropped}, so Operators will be slower",
                )
                return
            raise CompilationError(
                f"`{self.command[0]}` failed to build the Operator:\n\n"
                f"{output[-4000:].strip()}\n\n{_REMEDY} "
                "If the compiler works, please report this with the text of `str(op)`."
            )

    def _accepts(self, flag: str, folder: Path) -> bool:
        probe = folder / "probe.c"
        probe.write_text(f'#include "{HEADER.name}"\n')
        return self._attempt(probe, folder / "probe.so", (flag,)) is None

    def _attempt(self, source: Path, library: Path, flags: tuple[str, ...]) -> str | None:
        """None if the build succeeds, otherwise what the compiler said."""
        import codepy.toolchain  # A cached kernel does not need it.

        messages = library.with_suffix(".log")
        # codepy drops the compiler's output, so a fixed script keeps it in the file named by $0.
        keeping = ["-c", 'exec "$@" >"$0" 2>&1', str(messages)]
        program, *own_flags = self.command
        toolchain = codepy.toolchain.GCCToolchain(
            cc="/bin/sh", ld=program, cflags=[*keeping, program, *_REQUIRED, *flags, *own_flags],
            ldflags=["-shared"], libraries=["m"], library_dirs=[],
            include_dirs=[str(HEADER.parent)], defines=[], undefines=[], features=set(),
            so_ext=".so", o_ext=".o",
        )  # fmt: skip
        try:
            with contextlib.redirect_stderr(io.StringIO()):
                toolchain.build_extension(str(library), [str(source)])
        except codepy.CompileError:
            return messages.read_text(errors="replace") if messages.exists() else ""
        return None if library.exists() else "It reported success, but wrote no library."


@cache
def _header() -> str:
    return HEADER.read_text()


@cache
def _processor() -> str:
    """What `-march=native` depends on. Machines that share a home folder differ in it."""
    wanted = ("model name", "flags", "CPU implementer", "CPU part", "Features")
    try:
        with open("/proc/cpuinfo") as lines:
            first = takewhile(str.strip, lines)
            return "".join(line for line in first if line.startswith(wanted))
    except OSError:
        return platform.machine() + platform.processor()
