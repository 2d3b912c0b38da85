"""`ChoiceTable`: a kernel's stored choices and checks, which of them still hold, and the rankers that offer them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernsmith.cache import settings
from kernsmith.cache.locks import ForkSafeLock
from kernsmith.core.digest import digest
from kernsmith.core.files import stamp
from kernsmith.core.values import Config
from kernsmith.errors import CompileError, FormatError, UsageError, warn
from kernsmith.kernel.spec import KernelSpec
from kernsmith.select.choice import Choice, Distance, ShapeCheck, TuningCase, distance
from kernsmith.select.tuned_file import TunedFile, read_table, update_table

if TYPE_CHECKING:  # an application that never misses never imports the tuner
    from kernsmith.tuning.recordings import Source
    from kernsmith.tuning.result import Result

_PRIORS = 3


@dataclass(frozen=True)
class Candidate:
    """A configuration that a ranker offers."""

    config: Config
    #: What the user is told, once, if it is taken.
    caveat: str = ""
    #: If so, nothing is tried after it: if it cannot take the arguments, the call fails with that error.
    is_default: bool = False
    #: Whether it needs no check, because kernsmith wrote the kernel and made the choice, and its own tests cover both.
    is_trusted: bool = False
    #: The stored choice that it comes from, if that was made for this very key and these dtypes.
    own: Choice | None = None


class ChoiceTable:
    """One kernel's choices and checks: those in some files, as they are now, and those that could not be saved.

    The first file is the one that is written. If it cannot be, or there is none but there is an `owner` such as a
    model's file, checks go to the cache directory, so that no later process repeats them.
    """

    def __init__(self, name: str, backend: str, defines: Config, paths: Sequence[Path], owner: str = "") -> None:
        self.paths, self._owner = paths, str(paths[0]) if paths else owner
        #: The kernel, with no device or input.
        self.case = TuningCase(name, backend, defines, "", "", (), {})
        #: Held while tuning or checking, so that threads that miss together do so once.
        self.lock = ForkSafeLock()
        self._stamps: list[object] | None = None
        self._unsaved = self._contents = TunedFile()
        self._checks: dict[object, ShapeCheck] = {}
        self._results: dict[object, Result] = {}
        self._warned: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        """A copy keeps what is unsaved, reads the files anew, and leaves the runs' trials behind."""
        return vars(self) | {"_stamps": None, "_contents": TunedFile(), "_checks": {}, "_results": {}}

    def contents(self) -> TunedFile:
        """Returns the choices and checks, and reads the files again if they have changed."""
        spare = self._spare_file()
        if (stamps := [*map(stamp, self.paths), spare and stamp(spare), self._unsaved]) != self._stamps:
            files = [*map(read_table, reversed(self.paths)), self._unsaved]
            with contextlib.suppress(FormatError):  # like all in the cache, it can be made again
                files[:0] = [read_table(spare)] if spare else []
            choices = [choice for file in reversed(files) for choice in file.choices if self._is_ours(choice.case)]
            checks = [check for file in files for check in file.checks if self._is_ours(check.case)]
            contents = replace(TunedFile().updated(TunedFile((), checks)), choices=choices)
            self._checks = {check.identity: check for check in contents.checks}
            self._contents, self._stamps = contents, stamps
        return self._contents

    def by_distance(self, case: TuningCase) -> list[tuple[Distance, Choice]]:
        pairs = ((distance(choice.case, case), choice) for choice in self.contents().choices)
        return sorted(pairs, key=lambda pair: (pair[0], not pair[1].verified))

    def exact_key(self, spec: KernelSpec, case: TuningCase) -> Iterator[Candidate]:
        """Offers the choices for this key, and then its neighbours', since they may not suit every such input."""
        ranked = self.by_distance(case)
        if any(is_current(spec, choice) for _, choice in takewhile(lambda pair: not pair[0].is_miss, ranked)):
            yield from _current(spec, case, ranked)

    def any_key(self, spec: KernelSpec, case: TuningCase) -> Iterator[Candidate]:
        """Offers every choice of the kernel as it is now, the nearest first."""
        return _current(spec, case, self.by_distance(case))

    def nearest_key(self, spec: KernelSpec, case: TuningCase) -> Iterator[Candidate]:
        """Offers every choice, the nearest first. Those from before an edit come last."""
        yield from self.any_key(spec, case)
        for _, choice in self.by_distance(case):
            if not is_current(spec, choice):
                yield Candidate(choice.config, "was edited since it was tuned; an old choice is used")

    def same_revision(self, spec: KernelSpec, case: TuningCase) -> Iterator[Candidate]:
        """Offers this key's choices from before an edit to an op's generator, as by an upgrade, to be checked anew."""
        for _, choice in takewhile(lambda pair: not pair[0].is_miss, self.by_distance(case)):
            if is_current(spec, replace(choice, source=choice.source.partition("+")[0])):
                yield Candidate(choice.config)

    def stored_check(self, wanted: ShapeCheck) -> ShapeCheck | None:
        """Returns the check of the same configuration on the same kind of shape, if there has been one."""
        self.contents()
        return self._checks.get(wanted.identity)

    def checks_of(self, spec: KernelSpec) -> list[ShapeCheck]:
        """Returns the checks of the kernel as it is now, on any kind of shape."""
        return [check for check in self.contents().checks if is_current(spec, check)]

    def waivers_for(self, spec: KernelSpec, case: TuningCase) -> Mapping[str, Any]:
        """Returns the waivers of the nearest choice. Those from before an edit count last."""
        ranked = [choice for _, choice in self.by_distance(case)]
        return next((each for each in ranked if is_current(spec, each)), ranked[0]).waivers if ranked else {}

    def note_run(self, case: TuningCase, result: "Result") -> None:
        """Keeps a run's trials, as a prior for the keys near it."""
        self._results[case.identity] = result

    def add(self, new: TunedFile, is_replaced: Callable[[Choice], bool] = lambda old: False) -> None:
        """Writes to the first file, or else keeps it elsewhere. See `TunedFile.updated`."""
        for path in self.paths[:1]:
            try:
                update_table(path, lambda file: file.updated(new, is_replaced))
                return
            except OSError as error:
                if new.choices:
                    warn(f"the tuned choice is kept in memory only: cannot write {path}: {error.strerror}")
        self.keep_in_memory(new, is_replaced)
        if spare := self._spare_file():
            with contextlib.suppress(OSError, FormatError):
                update_table(spare, lambda file: file.updated(TunedFile((), new.checks)))

    def keep_in_memory(self, new: TunedFile, is_replaced: Callable[[Choice], bool] = lambda old: False) -> None:
        self._unsaved = self._unsaved.updated(new, is_replaced)

    def priors(self, spec: KernelSpec, case: TuningCase) -> "list[Source]":
        """Returns the runs of the nearest keys, or only their winners where another process ran them."""
        from kernsmith.formats.recording import Entry, Recording

        return [
            self._results.get(choice.case.identity)
            or Recording(case.kernel, choice.case.device, [Entry(choice.config, "ok", choice.time, {}, None)])
            for _, choice in self.by_distance(case)[:_PRIORS]
            if choice.config.keys() == spec.space.parameters.keys()
        ]

    def warn_once(self, caveat: str) -> None:
        if caveat not in self._warned:
            self._warned.add(caveat)
            warn(f"{self.case.kernel} {caveat}")

    def _is_ours(self, case: TuningCase) -> bool:
        return case.subject == self.case.subject

    def _spare_file(self) -> Path | None:
        return settings.directory() / "tuned" / f"checks-{digest(self._owner)[:12]}.json" if self._owner else None


def _current(spec: KernelSpec, case: TuningCase, ranked: Sequence[tuple[Distance, Choice]]) -> Iterator[Candidate]:
    elsewhere = f"was never tuned on {case.architecture}; a choice from another device is used"
    for far, choice in ranked:
        if is_current(spec, choice):
            yield Candidate(choice.config, elsewhere if far.device == 2 else "", own=None if far.is_miss else choice)


def is_current(spec: KernelSpec, stored: Choice | ShapeCheck) -> bool:
    """Tells whether the kernel still has this configuration, and has not been edited since."""
    try:
        return spec.fingerprint(spec.checked_config(stored.config, "the tuned file")).matches(stored.source)
    except (UsageError, CompileError):
        return False
