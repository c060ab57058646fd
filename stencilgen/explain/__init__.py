"""Writes the text of `op.explain()`.

It opens with a summary: whether the run is on the fast path, what probably limits its speed, and
what to change. The details follow, on arrays, copies, stages, time loops, layouts and MPI ranks.
All is read from the kernel and from a call that has been prepared. Nothing is run or measured.
"""

import textwrap

from stencilgen.exceptions import DeviceError, InvalidArgument, OutOfMemory
from stencilgen.explain.details import Details
from stencilgen.explain.summary import Summary, not_fast
from stencilgen.markup import Text
from stencilgen.runtime.actions import SplitCaller
from stencilgen.runtime.build import Build
from stencilgen.runtime.call import KernelCall
from stencilgen.runtime.caller import Caller, Overrides

_LONG_RUN = 1000  # The steps that are assumed if the keywords do not tell.


def explain(caller: Caller, overrides: Overrides) -> Text:
    """Describe how an Operator would run with these keywords."""
    if isinstance(caller, SplitCaller):
        sections = _of_several_kernels(caller, overrides)
    else:
        build = caller.build_for(overrides)
        call = _call_to_describe(caller, build, overrides)
        build = call.build if call else build  # Its arguments may need a more careful kernel.
        summary = list(Summary(build, call).paragraphs())
        sections = {"Summary": summary} | Details(build, call).sections()
    lines = [f"Operator `{caller.name}`"]
    for heading, paragraphs in sections.items():
        if paragraphs:
            lines += ["", heading]
        for paragraph in paragraphs:
            lines.append(textwrap.fill(paragraph, 100, initial_indent="- ", subsequent_indent="  "))
    return Text("\n".join(lines))


def _call_to_describe(caller: Caller, build: Build, overrides: Overrides) -> KernelCall | None:
    """The call for these keywords, or None if only the build can be described."""
    # Under MPI all ranks must prepare a call together, and on a GPU that takes memory.
    is_costly = build.backend.device or caller.ranks
    if build.backend.language == "numpy" or (is_costly and not overrides):
        return None
    try:
        return caller.call(_completed(caller, overrides))
    except DeviceError:  # Most of it can be told without a GPU.
        return None
    except (InvalidArgument, OutOfMemory):
        if overrides:
            raise
        return None


def _completed(caller: Caller, overrides: Overrides) -> Overrides:
    """The keywords of a long run, where these leave its time step or its length open."""
    keywords = dict(overrides)
    if "until" not in caller.signature.meanings:
        keywords.pop("until", None)
    binding = caller.binding(keywords)
    for spacing, dimension in caller.signature.spaced.items():
        if dimension.is_Time and binding.value_if_any(spacing) is None:
            keywords[spacing.name] = 1
    for clock in caller.program.clocks:
        if binding.value_if_any(clock.high) is None:
            keywords[clock.high.name] = binding.value(clock.low) + _LONG_RUN - 1
    return keywords


def _of_several_kernels(caller: SplitCaller, overrides: Overrides) -> dict[str, list[str]]:
    """The sections for an Operator with a Solve, which Python carries out between kernels."""
    caller.binding(_completed(caller, overrides))  # It refuses keywords that no kernel takes.
    builds = [part.build for part in caller.equations_of]
    found = (one for build in builds for one in Summary(build, None).findings_of_the_code())
    findings = list(dict.fromkeys(found))
    remedies = [finding.remedy for finding in findings]
    remedies.append(
        "Raise the `rtol` of the Solve, and reuse the Operator, which keeps its set-up."
    )
    verdict = "On the fast path for a Solve: it is compiled, and solved by multigrid."
    if caller.program.clocks:
        verdict += " Its steps are taken one at a time, and are not tiled in time."
        remedies.append("Take long steps, since each costs as much as many explicit ones.")
    sections = {
        "Summary": [
            not_fast(findings) if findings else verdict,
            "Its speed is probably limited by the Solve, each iteration of which passes over the "
            "grid several times.",
            f"To go faster: {' '.join(remedies)}",
        ],
        "Solves": [interlude.explain() for interlude in caller.interludes],
    }
    for build in builds:
        details = Details(build, None).sections()
        for heading in ("Arrays", "Stages", "Ranks"):
            known = sections.setdefault(heading, [])
            known += [line for line in details[heading] if line not in known]
    return sections
