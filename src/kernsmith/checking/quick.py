"""The worker's side of the quick check, which looks at what one run has done to the arrays."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernsmith.backends.contract import Span
from kernsmith.checking import partial_sums
from kernsmith.checking.findings import CheckRules, Findings, PartialTolerance
from kernsmith.checking.tolerances import tolerance_for
from kernsmith.core.comparison import Mismatch, Tolerance
from kernsmith.core.dtypes import Bytes
from kernsmith.measure.arena import GUARD_BYTES, Section
from kernsmith.measure.bench import Bench, Executable, Loaded


@dataclass(frozen=True)
class ExpectedOutput:
    """What one array should hold after a run, both on the device and on the host."""

    held: Span
    data: Bytes
    tolerance: Tolerance


class QuickCheck:
    """Compares the arrays on a bench with the expected ones, with a baseline's, and with their initial contents."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._device, self._arena = bench, bench.device, bench.arena
        self._expected: dict[int, Span] = {}  # by slot
        self._baseline: object = None
        self._compared: dict[int, ExpectedOutput] = {}

    def expect(self, slots: Iterable[int]) -> None:
        """Uploads the expected arrays, which the caller has put in these slots of the arena."""
        self._expected = {slot: self._device.hold(self._arena.bytes_of(Section.EXPECTED, slot)) for slot in slots}

    def prepare(self, rules: CheckRules, timeout_s: float) -> None:
        """Runs the baseline, unless its outputs are held already. Call it before the trial is loaded."""
        if rules.baseline is None:
            self._baseline, self._compared = None, {}
        elif self._baseline != (wanted := (identity(rules.baseline), rules.compared)):
            self._baseline, self._compared = None, {}
            self._bench.restore(loaded := self._bench.load(rules.baseline, timeout_s))
            self._bench.run(loaded)
            self.hold(loaded, rules, self.fetch(loaded, rules.compared))
            self._baseline = wanted

    def fetch(self, loaded: Loaded, positions: Iterable[int]) -> dict[int, Bytes]:
        """Downloads outputs into the arena's output section, and returns them by position."""
        outputs = {position: self._arena.bytes_of(Section.OUTPUT, loaded.keys[position]) for position in positions}
        for position, into in outputs.items():
            self._device.download(loaded.spans[position], into)
        return outputs

    def hold(self, loaded: Loaded, rules: CheckRules, outputs: Mapping[int, Bytes]) -> None:
        """Keeps these outputs as the ones that later runs are compared with."""

        def expected_output(position: int, limits: PartialTolerance) -> ExpectedOutput:
            data = outputs[position]
            return ExpectedOutput(
                self._device.hold(data), data, tolerance_for(loaded.slots[position].array(data), *limits)
            )

        self._compared = {position: expected_output(position, limits) for position, limits in rules.compared.items()}

    def expected_outputs(self, loaded: Loaded, rules: CheckRules, slack: float) -> dict[int, ExpectedOutput]:
        """Returns what each checked array should hold, with its tolerance widened by the factor `slack`."""
        found = dict(self._compared)
        for position, tolerance in rules.expected.items():
            key = loaded.keys[position]
            found[position] = ExpectedOutput(
                self._expected[key], self._arena.bytes_of(Section.EXPECTED, key), tolerance
            )
        return {position: replace(each, tolerance=each.tolerance.times(slack)) for position, each in found.items()}

    def inspect(self, loaded: Loaded, rules: CheckRules, slack: float = 1.0, edited: Collection[int] = ()) -> Findings:
        """Checks all arrays after a run. `edited` are those that did not start with their given contents."""
        if (findings := self.damage(loaded, rules, edited)).fault:
            return findings
        changes = ((position, self._change(loaded, position)) for position in rules.watched.difference(edited))
        findings = replace(self.outputs(loaded, rules, slack), changed={p: change for p, change in changes if change})
        # On edited data every output departs, and sorting them all would take longer than the rest of the exam.
        departed = () if edited else findings.departures.keys() - rules.totals
        kinds = ((position, self._same_total(loaded, position, slack)) for position in departed)
        return replace(findings, same_total={position: kind for position, kind in kinds if kind})

    def damage(self, loaded: Loaded, rules: CheckRules, edited: Collection[int] = ()) -> Findings:
        """Looks for writes out of bounds and to const arrays, which can still be seen after later timed runs."""
        if overrun := self._overrun(loaded):
            return Findings(overrun, overran=True)
        for position in sorted(rules.constant.difference(edited)):
            if change := self._change(loaded, position):
                return Findings(overwritten(loaded.slots[position].name, change))
        return Findings()

    def outputs(self, loaded: Loaded, rules: CheckRules, slack: float) -> Findings:
        """Compares the outputs with the expected ones, which must be done before the next run overwrites them."""
        departures = {}
        for position, wanted in sorted(self.expected_outputs(loaded, rules, slack).items()):
            span, slot = loaded.spans[position], loaded.slots[position]
            if not (mismatch := self._device.compare(span, wanted.held, slot.spec.dtype, wanted.tolerance)):
                continue
            text = self._describe(loaded, position, mismatch, wanted)
            if position in rules.expected:
                return Findings(mismatch=text)
            if position in rules.totals:
                ours, theirs = slot.array(self._bench.read(span)), slot.array(wanted.data)
                if partial_sums.have_one_total(ours, theirs, wanted.tolerance):
                    continue
            departures[position] = text
        fetched = loaded.executable.plan.fetched if departures and rules.returns_outputs else ()
        outputs = {position: self._bench.read(loaded.spans[position]) for position in fetched}
        return Findings(departures=departures, outputs=outputs)

    def refresh(self) -> None:
        """Restores the device's copies of the inputs and expected outputs, in case a stray write has changed them."""
        self._bench.refresh()
        for slot, held in self._expected.items():
            self._device.refresh(held, self._arena.bytes_of(Section.EXPECTED, slot))
        for wanted in self._compared.values():
            self._device.refresh(wanted.held, wanted.data)

    def _overrun(self, loaded: Loaded) -> str:
        """Describes a write to a guard band, or returns "" if there was none."""
        for index in (index for index in loaded.regions if index not in loaded.moved):
            region = self._arena.layout.regions[index]
            slots = [slot for slot in self._arena.layout.slots.values() if slot.region == index]
            bands = (
                (0, region.first, "before the start", min(slots, key=lambda slot: slot.offset)),
                (region.last, GUARD_BYTES, "past the end", max(slots, key=lambda slot: slot.offset + slot.nbytes)),
            )
            for offset, nbytes, side, slot in bands:
                got, given = (each[index].part(offset, nbytes) for each in (self._bench.working, self._bench.pristine))
                if mismatch := self._device.compare(got, given, np.dtype(np.uint8), Tolerance()):
                    element = (offset + mismatch.worst - slot.offset) // slot.spec.dtype.itemsize
                    return f"a write {side} of {slot.name}: at element {element} of {slot.spec.size}"
        return ""

    def _change(self, loaded: Loaded, position: int) -> str:
        """Describes how a run changed an array, or returns "" if it did not."""
        span, slot = loaded.spans[position], loaded.slots[position]
        mismatch = self._device.compare(span, self._bench.start_of(loaded, position), slot.spec.dtype, Tolerance())
        if mismatch is None:
            return ""
        given = slot.element(self._arena.bytes_of(Section.INPUT, loaded.keys[position]), mismatch.worst)
        now = self._element(loaded, position, mismatch.worst)
        count = f"{mismatch.count} of {slot.spec.size} changed"
        return f"{slot.label(mismatch.worst)} went from {given!s} to {now!s} ({count})"

    def _describe(self, loaded: Loaded, position: int, mismatch: Mismatch, wanted: ExpectedOutput) -> str:
        slot, worst, tolerance = loaded.slots[position], mismatch.worst, wanted.tolerance
        if slot.index_at(worst * slot.spec.dtype.itemsize) is None:
            return f"a write between the elements of {slot.name}, whose strides are {slot.strides} bytes"
        got = self._element(loaded, position, worst)
        before = slot.element(self._arena.bytes_of(Section.INPUT, loaded.keys[position]), worst)
        untouched = " (as before the run)" if got.tobytes() == before.tobytes() else ""
        limits = f"; rtol {tolerance.rtol:.2g}, atol {tolerance.atol:.2g}" if tolerance.rtol or tolerance.atol else ""
        return (
            f"{slot.label(worst)}: got {got!s}{untouched}, expected {slot.element(wanted.data, worst)!s} "
            f"(the worst of {mismatch.count} wrong in {slot.spec.size}{limits})"
        )

    def _element(self, loaded: Loaded, position: int, element: int) -> Any:
        slot = loaded.slots[position]
        size = slot.spec.dtype.itemsize
        return slot.element(self._bench.read(loaded.spans[position].part(element * size, size)), 0)

    def _same_total(self, loaded: Loaded, position: int, slack: float) -> partial_sums.SameTotal | None:
        slot, wanted = loaded.slots[position], self._compared[position]
        largest = max(each.spec.size for each in loaded.slots.values())
        if not partial_sums.may_apply(theirs := slot.array(wanted.data)):
            return None
        ours = slot.array(self._bench.read(loaded.spans[position]))
        start = slot.array(self._arena.bytes_of(Section.INPUT, loaded.keys[position]))
        return partial_sums.compare(ours, theirs, start, wanted.tolerance.times(slack), largest)


def identity(executable: Executable) -> object:
    """Returns a value that is equal for two executables that run the same plan on the same slots."""
    return executable.plan.key, dict(executable.slots)


def overwritten(name: str, change: str) -> str:
    return f"the input {name} was overwritten: {change}; {if_intended('scratch', name)}"


def if_intended(keyword: str, name: str) -> str:
    return f'if that is intended, pass {keyword}=["{name}"]'
