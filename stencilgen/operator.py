"""The Operator, which compiles equations and runs them.

Making one lowers the equations to a `Program`, and runs the passes on it to get a `Build`: see
`compilation.py`. A call then goes down through `runtime/`, whose `__init__.py` describes the path.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from stencilgen.backends.choice import Backend
from stencilgen.compilation import Compilation, equations_and_observers
from stencilgen.dsl import checks
from stencilgen.dsl.actions import items_of
from stencilgen.dsl.dimensions import Dimension
from stencilgen.dsl.schedule import Schedule, requests_of
from stencilgen.dsl.serialization import RemembersArguments
from stencilgen.dsl.symbols import Constant
from stencilgen.dsl.thicknesses import Thicknesses
from stencilgen.exceptions import InvalidArgument, reject_extra, suggestion
from stencilgen.inspection import Diff, Tree
from stencilgen.ir.analysis.regions import reads
from stencilgen.ir.kernel import Kernel
from stencilgen.ir.nodes import Expression, Sweep
from stencilgen.ir.traversal import find
from stencilgen.lowering.one_sided_pairs import warn_of_one_sided_pairs
from stencilgen.lowering.program import substituted
from stencilgen.markup import card, code
from stencilgen.options import parse_opt
from stencilgen.passes.pipeline import LOWERING, name_of, pass_names
from stencilgen.pickles import Entries
from stencilgen.runtime.actions import ObservedCaller, SplitCaller
from stencilgen.runtime.build import Build
from stencilgen.runtime.caller import Caller
from stencilgen.runtime.estimate import MemoryEstimate, estimate_memory
from stencilgen.runtime.stepping import Stepper
from stencilgen.runtime.summary import PerformanceSummary
from stencilgen.settings import configuration, resolve

_CONFIGURED: Any = object()  # The default of `opt`, for which None means "do not optimise".


class Operator(RemembersArguments):
    """Compile equations, and run them in order, each over its whole domain.

    The equations are checked at once. The code is built at the first run, and cached on disk.

    Parameters
    ----------
    expressions : equation or list
        An equation, or lists of them to any depth.
    name : str, default "Kernel"
        Its name in messages and in the generated source.
    subs : dict, optional
        Replacements that hold for every run. `grid.spacing_map` turns the spacings into numbers.
    opt : str, None or tuple, optional
        "advanced" to optimise, and "noop" or None for plain loops. A tuple may end in a dict of
        options, as in `("advanced", {"openmp": False})`. The default is `configuration["opt"]`.
    language : str, optional
        "openmp", "C" for one thread, "cuda", "openacc", or "numpy" for a slow interpreter.
    platform : str, optional
        "cpu64", or the name of a device.
    compiler : str, optional
        The compiler's command. This and the two above default to the entries of `configuration`.
    autotuning : optional
        Accepted for Devito's programs, and ignored: long runs tune themselves.
    schedule : Schedule, optional
        Loops of your own choice for the stages that it names.
    passes : dict, optional
        Compiler passes of your own, each under the name of the pass that it follows.
    sym_opt : dict, optional
        Devito's second dict of options, which is read like the one in `opt`.

    Examples
    --------
    >>> from stencilgen import Eq, Grid, Operator, TimeFunction
    >>> u = TimeFunction(name="u", grid=Grid(shape=(4,)))
    >>> op = Operator(Eq(u.forward, u + 1))
    >>> summary = op.advance(3)
    >>> u.latest.tolist()
    [3.0, 3.0, 3.0, 3.0]
    """

    def __init__(
        self,
        expressions: Any,
        name: str = "Kernel",
        subs: Mapping[Any, Any] | None = None,
        opt: Any = _CONFIGURED,
        language: str | None = None,
        platform: str | None = None,
        compiler: str | None = None,
        autotuning: Any = None,
        schedule: Schedule | None = None,
        passes: Mapping[str, Any] | None = None,
        sym_opt: Mapping[str, Any] | None = None,
        **extra: Any,
    ) -> None:
        reject_extra(self, extra)
        self.name = checks.name_of(name, "Operator")
        options = parse_opt(configuration["opt"] if opt is _CONFIGURED else opt, sym_opt)
        backend = Backend(
            resolve("language", language),
            resolve("platform", platform),
            resolve("compiler", compiler),
        )
        self._configured = configuration.chosen("language", "platform", "opt")
        compilation = Compilation(backend, options, subs, requests_of(schedule), passes)
        equations, observers = equations_and_observers(expressions)
        self._caller = compilation.caller_for(self.name, equations)
        warn_of_one_sided_pairs(substituted(equations, subs)[0])
        self._program = self._caller.program
        observed: Any = ObservedCaller(self._caller, observers) if observers else None
        self._scope = observed.scope if observed else nullcontext
        compile_alike = Compilation(backend, options, subs).caller_for
        self._stepper = Stepper(observed or self._caller, equations, compile_alike)
        self._derivations: dict[Any, Any] = {}  # `adjoints` keeps its kernels here.
        self._variants: dict[tuple[Any, ...], Operator] = {}  # For other thicknesses.
        self._resumed: Operator | None = None  # The variant that made the last run, if one did.

    # Running

    def apply(self, /, **overrides: Any) -> PerformanceSummary:
        """Run the equations. `op(...)` is the same.

        Parameters
        ----------
        **overrides
            Values for this call only, by name: the first and last time step (`time_m`, `time_M`),
            bounds in space (`x_m`, `x_M`), `dt`, spacings (`h_x`), Constants, and other fields or
            arrays in place of the declared ones. `workspace` is a 1-D array of uint8 for the
            run's temporaries. `x_ltkn0` and its like change the thickness of a subdomain.

        Returns
        -------
        PerformanceSummary
            The time and the speed of the run, and of each of its sections.

        Examples
        --------
        >>> from stencilgen import Eq, Grid, Operator, TimeFunction
        >>> u = TimeFunction(name="u", grid=Grid(shape=(4,)))
        >>> summary = Operator(Eq(u.forward, u + 1)).apply(time_M=1, x_m=2)
        >>> u.latest.tolist()
        [0.0, 0.0, 2.0, 2.0]
        """
        self._resumed = self._variant_for(overrides)
        if self._resumed:
            return self._resumed.apply(**overrides)
        if self._scope is nullcontext:  # A short call would feel the `with`.
            return self._stepper.apply(overrides)
        with self._scope():
            return self._stepper.apply(overrides)

    __call__ = apply

    def advance(
        self,
        n: int | None = None,
        /,
        callback: Callable[[int], Any] | None = None,
        every: int = 1,
        *,
        until: float | None = None,
        **overrides: Any,
    ) -> PerformanceSummary:
        """Take time steps from where the fields stand. `u.latest` then holds the result.

        Parameters
        ----------
        n : int, optional
            The number of steps. Together with `until`, it is the most that are taken.
        callback : callable, optional
            Is given the number of steps taken so far. It may read and change the fields, and it
            ends the run by returning True.
        every : int, default 1
            The number of steps between two calls of `callback`.
        until : float, optional
            The time at which the run ends. The last step is shortened to land on it.
        **overrides
            The keywords of `apply`, apart from the bounds of time. `dt` may also be an expression
            of the fields, such as `0.5*h/maximum(Abs(v))`, which is worked out before each step.
            If a `runge_kutta` has an `rtol`, a number for `dt` is the first step to try, and an
            expression is a limit on all steps.

        Returns
        -------
        PerformanceSummary

        Examples
        --------
        >>> from stencilgen import Eq, Grid, Operator, TimeFunction
        >>> grid = Grid(shape=(4,))
        >>> u = TimeFunction(name="u", grid=grid)
        >>> op = Operator(Eq(u.forward, u + grid.time_dim.spacing))
        >>> op.advance(until=1, dt=0.375).steps, u.latest_time
        (3, 1.0)
        >>> op.advance(100, dt=1, callback=lambda taken: u.latest[0] > 4).steps
        4
        """
        self._resumed = self._variant_for(overrides)
        if self._resumed:
            return self._resumed.advance(n, callback, every, until=until, **overrides)
        if until is not None and n is not None and "until" in self._caller.signature.meanings:
            until, overrides["until"] = None, until  # A name in the equations hides the keyword.
        with self._scope():
            return self._stepper.advance(n, until, callback, every, overrides)

    def resume(self) -> PerformanceSummary:
        """Finish the run that Ctrl-C has stopped. The result is that of an unbroken run.

        Examples
        --------
        >>> from stencilgen import Eq, Grid, Operator, TimeFunction
        >>> u = TimeFunction(name="u", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(u.forward, u + 1))
        >>> try:
        ...     summary = op.advance(10)
        ... except KeyboardInterrupt:
        ...     summary = op.resume()
        >>> u.latest_step
        10
        """
        if self._resumed:
            return self._resumed.resume()
        with self._scope():
            return self._stepper.resume()

    def arguments(self, /, **overrides: Any) -> dict[str, Any]:
        """Make the checks of `apply`, and return by name the values that it would run with.

        Parameters
        ----------
        **overrides
            The keywords of `apply`.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1))
        >>> op.arguments(x_m=1)["x_M"]
        3
        """
        thicknesses = self._thicknesses.declared | self._thicknesses.changes_in(overrides)
        named = self._serving(overrides)._caller.checked(overrides)[1].named
        named.update(thicknesses)
        return named

    def workspace_size(self, /, **overrides: Any) -> int:
        """Return the bytes that `workspace=` must have in a run with these arguments.

        Parameters
        ----------
        **overrides
            The keywords of `apply`.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1))
        >>> op.workspace_size()  # It has no temporaries.
        0
        """
        return self._serving(overrides)._caller.workspace_size(overrides)

    def estimate_memory(self, /, **overrides: Any) -> MemoryEstimate:
        """Return the bytes that a run needs for its fields and its workspace.

        No field is allocated, so it also serves for a problem that would not fit.

        Parameters
        ----------
        **overrides
            The keywords of `apply`. `dt` and `time_M` may be left out.

        Returns
        -------
        MemoryEstimate
            A dict with the entries "host" and "device". `.human_readable` has them as text.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4096, 4096, 4096)), space_order=0)
        >>> Operator(Eq(f, 1)).estimate_memory()["host"] // 2**30
        256
        """
        return estimate_memory(self._serving(overrides)._callers, overrides)

    @cached_property
    def _thicknesses(self) -> Thicknesses:
        return Thicknesses(list(items_of(self._record[0]["expressions"])))

    def _variant_for(self, overrides: dict[str, Any]) -> "Operator | None":
        """The Operator for the thicknesses in `overrides`, which are taken out of that dict.

        None stands for this one.
        """
        if "tkn" not in "".join(overrides):  # A quick test, since every call comes here.
            return None
        names = self._thicknesses.declared.keys() - self._caller.signature.meanings.keys()
        changes = self._thicknesses.changes_in({k: overrides.pop(k, None) for k in names})
        key = tuple(changes.items())
        if changes and key not in self._variants:
            equations = self._thicknesses.equations_with(changes)
            self._variants[key] = self._from_description(
                self._description() | {"expressions": equations}
            )
        return self._variants.get(key)

    def _serving(self, overrides: dict[str, Any]) -> "Operator":
        return self._variant_for(overrides) or self

    # The objects that it touches

    @property
    def input(self) -> tuple[Any, ...]:
        """The fields and Constants that a run reads or writes, sorted by name."""
        return _sorted_by_name({*self.reads, *self.writes})

    @property
    def reads(self) -> tuple[Any, ...]:
        """The fields and Constants whose values a run uses, sorted by name."""
        symbol_table, body = self._program.symbol_table, self._program.kernel.entry.body
        arrays = {region.array for sweep in find(Sweep, body) for region in reads(sweep)}
        arrays |= {a for e in find(Expression, body) if e.update for a in e.target.arrays}
        fields = {symbol_table.fields[array] for array in arrays & symbol_table.fields.keys()}
        positions = {f for plan in symbol_table.tables.values() for f in plan.sparse.sources}
        constants = {c for scalar in symbol_table.parameters for c in scalar.atoms(Constant)}
        return _sorted_by_name(fields | positions | constants)

    @property
    def writes(self) -> tuple[Any, ...]:
        """The fields that the equations change, sorted by name."""
        return _sorted_by_name(self._program.symbol_table.written)

    @property
    def parameters(self) -> tuple[Any, ...]:
        """The fields and scalars that a run reads or writes."""
        symbol_table = self._program.symbol_table
        fields = (field for field in symbol_table.arrays if not field.is_transient)
        return (*fields, *(s for s in symbol_table.parameters if s.is_Symbol))

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        """The dimensions of its loops and of its fields, sorted by name."""
        of_fields = {d for field in self.input for d in field.dimensions}
        return _sorted_by_name(of_fields | self._program.symbol_table.indices.keys())

    # The generated code

    @property
    def ccode(self) -> Any:
        """The generated source, as a cgen tree. `str` of it is the text.

        Assign other text, or another tree, and every run from then on executes that as it is.
        """
        return self._build.source.tree()

    @ccode.setter
    def ccode(self, source: Any) -> None:
        self._caller.replace_source(source)

    def long_run_source(self, /, **overrides: Any) -> str:
        """Return the source that a long run executes, which has the arrays' strides built in.

        It is `str(op)` if long runs get no build of their own, as when `ccode` has been edited.

        Parameters
        ----------
        **overrides
            The keywords of `apply`.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1), language="C")
        >>> "update_f" in op.long_run_source()
        True
        """
        return self._serving(overrides)._caller.long_run_text(overrides)

    def compile(self) -> Path:
        """Build the Operator without running it, and return the path of its library.

        The source and the compiler's messages lie in the same folder.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1), language="C")
        >>> op.compile().exists()
        True
        """
        paths = [caller.build.compile() for caller in self._callers]
        return paths[0]

    @property
    def cfunction(self) -> Any:
        """The compiled entry point. Asking for it builds the Operator without running it."""
        return self._build.executable.entry

    def export(self, folder: str | Path, /, **overrides: Any) -> Path:
        """Write the source with a header for C programs, and return the path of that header.

        Parameters
        ----------
        folder : str or Path
            Where the files go.
        **overrides
            The keywords of `apply`. Shapes, spacings and sparse points are built in.

        Examples
        --------
        >>> import tempfile
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1), language="C")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     op.export(folder).name
        'Kernel.h'
        """
        from stencilgen.export import export  # Few programs need it.

        self._stepper.refuse_if_adaptive("an exported kernel")
        return export(self._serving(overrides)._caller.call(overrides), folder, overrides)

    # What the compiler did

    def explain(self, /, **overrides: Any) -> str:
        """Say whether a run is on the fast path, what limits it, and what the compiler did.

        Parameters
        ----------
        **overrides
            The keywords of `apply`. If the number of steps is left open, a long run is assumed.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> op = Operator(Eq(Function(name="f", grid=Grid(shape=(4,))), 1), language="numpy")
        >>> print(op.explain())  # doctest: +ELLIPSIS
        Operator `Kernel`
        <BLANKLINE>
        Summary
        - Not on the fast path: NumPy interprets it.
        - Its speed is limited by the interpreter.
        - To go faster: Use the language 'openmp'.
        ...
        """
        from stencilgen.explain import explain  # Few programs need it.

        return explain(self._serving(overrides)._caller, overrides)

    @property
    def passes(self) -> tuple[str, ...]:
        """The names of the compiler passes that have made its code, in their order."""
        return (LOWERING, *map(name_of, self._caller.compile_options.passes))

    def iet(self, after: str | None = None) -> Tree:
        """Return its loops and statements as a tree, which prints as pseudo-code.

        Parameters
        ----------
        after : str, optional
            One of `passes`. By default the tree is the final one, which the back end gets.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1))
        >>> len(op.iet("lowering").find("f[x] ="))
        1
        """
        if after is None:
            return Tree(self._kernel)
        self._check_pass(after)
        return next(tree for name, tree in self._history() if name == after)

    def diff(self, across: str) -> Diff:
        """Return what one compiler pass has changed in the tree.

        Parameters
        ----------
        across : str
            One of `passes`, other than the first.

        Examples
        --------
        >>> from stencilgen import Eq, Function, Grid, Operator
        >>> f = Function(name="f", grid=Grid(shape=(4,)))
        >>> op = Operator(Eq(f, 1))
        >>> changes = op.diff("make_loops")
        """
        self._check_pass(across)
        for (_, before), (name, after) in pairwise(self._history()):
            if name == across:
                return Diff.between(before, after, name)
        raise InvalidArgument(f"There is no tree before {LOWERING}. Use `iet({LOWERING!r})`.")

    @property
    def _build(self) -> Build:
        return self._caller.build

    @property
    def _callers(self) -> list[Caller]:
        """One for each of its kernels. There are several if Python acts in the middle of a step."""
        return self._caller.callers if isinstance(self._caller, SplitCaller) else [self._caller]

    @property
    def _kernel(self) -> Kernel:
        return self._build.kernel

    def _history(self) -> Iterator[tuple[str, Tree]]:
        """The tree after each pass. Only the first and last are kept, so the passes run again."""
        kernel = self._build.program.kernel
        yield LOWERING, Tree(kernel)
        for step in self._build.compile_options.passes:
            kernel = step(kernel)
            yield name_of(step), Tree(kernel)

    def _check_pass(self, name: Any) -> None:
        if name in self.passes:
            return
        if name in pass_names():
            raise InvalidArgument(
                f"`{name}` does not run for the language and the `opt` of `{self.name}`. "
                "Its `passes` lists those that do."
            )
        raise InvalidArgument(f"There is no pass `{name}`. {suggestion(str(name), self.passes)}")

    # Printing and pickling

    def __str__(self) -> str:
        return "\n".join(caller.build.text() for caller in self._callers)

    def __repr__(self) -> str:
        return f"<Operator {self.name!r}>"

    def _repr_html_(self) -> str:
        backend = self._caller.compile_options.backend
        language = backend.language
        if backend.device:
            language += f", for {backend.platform}"
        sections = (
            section for caller in self._callers for section in caller.build.kernel.launch.sections
        )
        stages = dict.fromkeys(section.function for section in sections)
        rows = {"language": language, "stages": ", ".join(stages)}
        # The context and the macros come before the first function. They are shown folded.
        blocks = str(self).split("\n\n")
        first = next(i for i, block in enumerate(blocks) if ")\n{" in block)
        head, body = "\n\n".join(blocks[:first]), "\n\n".join(blocks[first:])
        lexer = "cuda" if backend.language == "cuda" else "c"
        return card("Operator", self.name, rows, code(head, lexer, "context"), code(body, lexer))

    def _description(self) -> Entries:
        """The arguments that make it again. What was left to the environment is left so again."""
        for caller in self._callers:
            caller.build.source.refuse_if_edited("a copy or a pickle")
        given = super()._description().items()
        return self._configured | {k: v for k, v in given if v is not None or k == "opt"}


def _sorted_by_name(objects: set[Any]) -> tuple[Any, ...]:
    """The user's own objects among these. Temporaries that lowering has added are left out."""
    given = (item for item in objects if not getattr(item, "is_transient", False))
    return tuple(sorted(given, key=lambda item: item.name))
