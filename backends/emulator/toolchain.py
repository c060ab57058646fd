"""Builds the emulator, and kernels for it. Both need GNU's compilers, whatever is configured."""

from stencilgen.backends.compiler import GCC_FLAGS, Compiler, locate
from stencilgen.backends.openacc.toolchain import GCC_OPENACC

_REMEDY = "The emulator needs gcc and g++ (on Debian, `apt install gcc g++`)."
_NATIVE = ("-march=native",)  # For multiply-adds in hardware.


def emulated_compiler(language: str) -> Compiler:
    if language == "cuda":
        flags: tuple[str, ...] = ("-x", "c++", "-std=c++17", "-O1", *GCC_FLAGS)
        return Compiler(_gnu("g++"), flags, ("cuda", "emulator"), _REMEDY, _NATIVE, ".cu")
    flags = (*GCC_OPENACC, "-O1", "-foffload=disable", "-DSG_EMULATED")
    return Compiler(_gnu("gcc"), flags, ("openacc",), _REMEDY, _NATIVE)


def emulator_libraries(language: str) -> list[tuple[str, Compiler]]:
    """The source of each, with its compiler, in the order in which they must be loaded."""
    runtime = Compiler(
        _gnu("g++"), ("-std=c++17", "-O2", "-fPIC"), ("emulator",), _REMEDY, (), ".cpp"
    )
    libraries = [('#include "runtime.cpp"\n', runtime)]
    if language == "openacc":
        # libgomp looks for its GPU plugin by this name, and takes one that is already loaded.
        flags = ("-O2", "-fPIC", "-Wl,-soname,libgomp-plugin-nvptx.so.1")
        libraries.append(
            ('#include "plugin.c"\n', Compiler(_gnu("gcc"), flags, ("emulator",), _REMEDY))
        )
    return libraries


def _gnu(name: str) -> tuple[str, ...]:
    return locate(None, [name], f"`{name}`", _REMEDY)
