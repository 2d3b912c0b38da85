"""What became of each autotuned Triton function, and the summary of it that a program prints as it ends."""

import atexit
import functools
import os
import sys
from dataclasses import dataclass, field

from kernsmith.errors import printable, shorten


@dataclass(eq=False)
class Site:
    """One use of `triton.autotune`, or of a subclass of its `Autotuner`."""

    #: The function's name, after its module's.
    name: str
    #: Why it runs under Triton's own tuner; empty if it does not.
    refusal: str = ""
    #: How many tuning runs it has had in this process.
    tunings: int = 0
    #: Why each configuration that was wrong, crashed or hung has lost, by its text.
    losers: dict[str, str] = field(default_factory=dict)
    #: The texts of the configurations that compiled far slower than the rest, and so were not tried.
    skipped: dict[str, None] = field(default_factory=dict)
    #: The tensors in which the configurations differ with no majority, and which are therefore not judged.
    unjudged: list[str] = field(default_factory=list)


#: The sites that the closing summary covers.
sites: list[Site] = []


def include(site: Site) -> None:
    if site not in sites:
        sites.append(site)
        _print_at_exit()


def summary() -> str:
    tuned, refused = sum(each.tunings > 0 for each in sites), sum(bool(each.refusal) for each in sites)
    rank = f" (rank {os.environ['RANK']})" if "RANK" in os.environ else ""
    counts = f"{len(sites) - refused} taken, {tuned} tuned in this process, {refused} left to Triton's tuner"
    lines = [f"kernsmith{rank}: Triton kernels: {counts}"]
    for site in sites:
        notes = [f"ran under Triton's own tuner: {site.refusal}"] * bool(site.refusal)
        notes += [f"{config} lost: {reason}" for config, reason in site.losers.items()]
        notes += [f"not tried, as far slower to compile than the rest: {'; '.join(site.skipped)}"] * bool(site.skipped)
        notes += [f"{name} was not judged, since no majority of configurations agrees on it" for name in site.unjudged]
        lines += [f"  {site.name}: {shorten(' '.join(note.split()), 400)}" for note in notes]
    return printable("\n".join(lines))


@functools.cache
def _print_at_exit() -> None:
    owner = os.getpid()  # a forked child inherits the handler
    atexit.register(lambda: sites and os.getpid() == owner and print(summary(), file=sys.stderr))
