"""Checks configurations against each other, in the arrays that the user's check leaves out.

The first configuration that runs is the baseline, and the worker compares each later one with it. When the search has
ended, the majority is taken to be right in each array. If the baseline is not in it, another takes its place.
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from kernsmith.checking.expectation import Expectation
from kernsmith.checking.findings import CheckRules, Findings
from kernsmith.checking.partial_sums import SameTotal
from kernsmith.checking.quick import if_intended, overwritten
from kernsmith.core.values import Config, show
from kernsmith.errors import TuningError
from kernsmith.measure.bench import Executable

_EARLY_CHANGES = 2  # how often the baseline may change while the search goes on
_BASELINES = 3  # how many are tried before there is taken to be no majority
_RERUNS = 16  # for each baseline, of trials that were stored or were compared with another
_QUORUM = 3  # once so many agree, no more are run past the deadline
#: The start of the reason for a verdict that other voters might overturn.
OUTVOTED = "it departs from the majority of configurations"


class NoMajority(TuningError):
    """The configurations differ in an array, and neither a majority nor a check says which is right."""

    def __init__(self, message: str, array: str = "") -> None:
        super().__init__(message)
        self.array = array


@dataclass(frozen=True)
class _VoterRecord:
    """What one configuration's run found, the baseline that it was compared with, and its plan's key."""

    findings: Findings
    baseline: Executable | None
    plan: str


class VoterRunner(Protocol):
    """Runs configurations again for the final count, wherever the devices are."""

    def rerun(self, config: Config) -> Executable | None:
        """Runs and casts a configuration again. Returns None if it no longer passes the quick check."""

    def reads(self, config: Config, position: int) -> bool:
        """Tells whether a configuration's outputs depend on an array's initial contents."""


class Vote:
    """Collects how each configuration compares with the baseline, and finds those outside the majority."""

    def __init__(self, expectation: Expectation) -> None:
        self._expectation = expectation
        self._records: dict[str, _VoterRecord] = {}
        self._baseline: Executable | None = None
        self._outputs: frozenset[int] = frozenset()  # what the baseline changes
        self._agreeing = self._departing = self._changes = 0
        self._is_counted = False
        #: The arrays that hold partial sums, and those in which no majority was found.
        self.totals: set[int] = set()
        self.undecided: set[int] = set()
        self._intact: set[int] = set()  # the inputs that most leave as they are

    def with_baseline(self, rules: CheckRules) -> CheckRules:
        """Returns the rules with a comparison against the present baseline added."""
        compared = self._expectation.limits(self._outputs & rules.watched & self._expectation.voted - self.undecided)
        return replace(rules, compared=compared, baseline=self._baseline) if compared else rules

    def cast(self, executable: Executable, rules: CheckRules, findings: Findings) -> None:
        """Records the findings of a configuration that has passed the rest of the quick check under these rules."""
        config = executable.config
        self._records[repr(config)] = _VoterRecord(replace(findings, outputs={}), rules.baseline, executable.plan.key)
        self.totals |= findings.with_same_total(SameTotal.OTHER_NUMBER_OF_PARTS)
        if self._baseline is None:
            self._set_baseline(executable, findings)
        elif (departures := self._departures(config)) is not None:
            self._agreeing, self._departing = self._agreeing + (not departures), self._departing + bool(departures)
            if self._departing > self._agreeing and self._changes < _EARLY_CHANGES and not self._is_counted:
                self._changes += 1
                self._set_baseline(executable, findings)

    def is_known(self, config: Config) -> bool:
        """Tells whether a configuration has been compared with the present baseline."""
        return self._departures(config) is not None

    def changed(self, config: Config) -> frozenset[int]:
        """Returns the arrays that a configuration or the baseline changes, of those that `expect` leaves out."""
        record = self._records.get(repr(config))
        return self._outputs.union(record.findings.changed if record else ())

    def reason_against(self, config: Config) -> str:
        """Returns the reason that a configuration is wrong as far as is known, or "".

        Until the final count, this only serves to keep a search away from it.
        """
        is_clear = self._agreeing > max(self._departing, 1) and not self._expectation.options.is_lenient
        if not (self._is_counted or is_clear):
            return ""
        record = self._records.get(repr(config))
        changes = {p: text for p, text in (record.findings.changed if record else {}).items() if p in self._intact}
        departures = {p: text for p, text in (self._departures(config) or {}).items() if p not in self.undecided}
        return next((self._reason(position, text) for position, text in (changes | departures).items()), "")

    def count(self, voters: Sequence[Config], runner: VoterRunner, deadline: float) -> dict[str, str]:
        """Returns the reason against each voter outside the majority, by its `repr`.

        Raises NoMajority if there is no majority.
        """
        self._is_counted, verdicts = True, dict[str, str]()
        undecided, baselines_tried = self._find_majorities(
            voters, runner, deadline, set(self._expectation.voted), verdicts
        )
        # Two orders may be a swapped index and the right one. More are the work of atomics.
        kinds = [SameTotal.OTHER_PARTS, *[SameTotal.OTHER_ORDER] * (baselines_tried > 2)]
        if summed := undecided & {
            p for record in self._records.values() for p in record.findings.with_same_total(*kinds)
        }:
            self.totals |= summed
            undecided, _ = self._find_majorities(voters, runner, deadline, undecided, verdicts)
        if undecided and not self._expectation.options.is_lenient:
            raise NoMajority(self._explain(voters, min(undecided)), self._expectation.name(min(undecided)))
        self.undecided = undecided
        if self._baseline and repr(self._baseline.config) in verdicts:
            right = (config for config in voters if repr(config) not in verdicts and repr(config) in self._records)
            self._set_baseline_among(right, runner)
        return verdicts

    def _find_majorities(
        self,
        voters: Sequence[Config],
        runner: VoterRunner,
        deadline: float,
        undecided: set[int],
        verdicts: dict[str, str],
    ) -> tuple[set[int], int]:
        """Adds the outvoted to `verdicts`, and returns the arrays still undecided and the number of baselines tried."""
        excluded = set[str]()  # those that agree with a baseline that has lost
        for attempt in range(1, _BASELINES + 1):
            unknown = [config for config in voters if not self.is_known(config)]
            for config in unknown[:: -(-len(unknown) // _RERUNS) or 1]:
                if time.monotonic() < deadline or not self._is_unanimous(voters):
                    runner.rerun(config)
            known = {repr(config): found for config in voters if (found := self._departures(config)) is not None}
            undecided -= self._find_intact(voters, runner, verdicts)
            for position in sorted(undecided):
                against = {key: found[position] for key, found in known.items() if position in found}
                if self._outnumber(known.keys() - against.keys(), against) or not against:
                    undecided.remove(position)
                    verdicts |= {key: self._reason(position, text) for key, text in against.items()} | verdicts
            excluded |= {key for key, found in known.items() if not undecided & found.keys()}
            others = (config for config in voters if repr(config) in known.keys() - excluded)
            if not (undecided and attempt < _BASELINES and self._set_baseline_among(others, runner)):
                break
        return undecided, attempt

    def _is_unanimous(self, voters: Sequence[Config]) -> bool:
        known = [found for config in voters if (found := self._departures(config)) is not None]
        return len(known) >= _QUORUM and not any(known)

    def _outnumber(self, these: Collection[str], those: Collection[str]) -> bool:
        """Tells whether `these` are more than `those`. Configurations with one plan count once, unless that ties."""
        plans = [len({self._records[key].plan for key in side}) for side in (these, those)]
        return (plans[0], len(these)) > (plans[1], len(those))

    def _find_intact(self, voters: Sequence[Config], runner: VoterRunner, verdicts: dict[str, str]) -> set[int]:
        """Returns the arrays that are inputs, and adds the configurations that overwrite one to `verdicts`.

        An input is an array that most configurations read and leave unchanged. Under a check, half are enough.
        """
        cast = {key: self._records[key].findings.changed for key in map(repr, voters) if key in self._records}
        for position in {p for changed in cast.values() for p in changed}:
            writers = {key: changed[position] for key, changed in cast.items() if position in changed}
            is_few = 2 * len(writers) < len(cast) + self._expectation.verifies
            others = (config for config in voters if repr(config) in cast.keys() - writers.keys())
            if is_few and (position in self._intact or runner.reads(next(others), position)):
                self._intact.add(position)
                verdicts |= {key: self._reason(position, text) for key, text in writers.items()}
        return self._intact

    def _set_baseline_among(self, configs: Iterable[Config], runner: VoterRunner) -> bool:
        for config in configs:
            if executable := runner.rerun(config):
                self._set_baseline(executable, self._records[repr(config)].findings)
                return True
        return False

    def _set_baseline(self, executable: Executable, findings: Findings) -> None:
        self._baseline, self._outputs = executable, frozenset(findings.changed)
        self._agreeing, self._departing = 1, 0

    def _departures(self, config: Config) -> Mapping[int, str] | None:
        """Returns how a configuration differs from the baseline in each array voted on, or None if unknown."""
        if (record := self._records.get(repr(config))) is None or self._baseline is None:
            return None
        voted, findings = self._expectation.voted, record.findings
        if repr(config) == repr(self._baseline.config):
            return {}
        if self._outputs & voted - self.undecided and record.baseline is not self._baseline:
            return None
        summed = self.totals & findings.same_total.keys()
        departures = {p: text for p, text in findings.departures.items() if p in self._outputs and p not in summed}
        extra = {p: text for p, text in findings.changed.items() if p not in self._outputs}
        return {position: text for position, text in (departures | extra).items() if position in voted}

    def _reason(self, position: int, evidence: str) -> str:
        name = self._expectation.name(position)
        if position in self._intact or (position not in self._outputs and self._expectation.holds_data(position)):
            return overwritten(name, evidence)
        return f"{OUTVOTED}: {evidence}; {if_intended('scratch', name)}"

    def _explain(self, voters: Sequence[Config], position: int) -> str:
        assert self._baseline
        name = self._expectation.name(position)
        config, text = next((c, found[position]) for c in voters if position in (found := self._departures(c) or {}))
        return (
            f"the configurations leave different values in {name}, and no majority agrees: with {show(config)} "
            f"against {show(self._baseline.config)}, {text}. Say what it should hold with expect=, or pass "
            f'scratch=["{name}"] if it may differ, or rtol= and atol= if that is only rounding'
        )
