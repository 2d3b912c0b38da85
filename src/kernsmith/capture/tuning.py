"""`tune_captures`: tunes each kernel's captures as a workload, against the outputs that they hold."""

import contextlib
import functools
import math
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernsmith.backends.contract import DeviceInfo
from kernsmith.capture.kernels import CapturedSource, CapturedTriton
from kernsmith.checking.options import Baseline
from kernsmith.core.digest import digest
from kernsmith.core.values import Config, decode_config, show
from kernsmith.errors import FormatError, KernsmithError, UsageError
from kernsmith.kernel.arguments import Arguments
from kernsmith.kernel.capturing.file import Capture, malformed, read_capture
from kernsmith.kernel.spec import KernelSpec
from kernsmith.ops.gemm import choices, encoding
from kernsmith.ops.gemm.kernel import GemmSpec
from kernsmith.select.autotuned import case_for
from kernsmith.select.choice import Key
from kernsmith.select.selector import Selector
from kernsmith.select.stored import ChoiceTable
from kernsmith.select.workload.calls import WorkloadCall, tune_calls
from kernsmith.tuning.devices import Devices, keeping_workers, models_of
from kernsmith.tuning.progress import say
from kernsmith.tuning.result import Result
from kernsmith.tuning.trial import Trial

_ARRAY_WAIVERS = ("scratch", "as_given", "padded")
_WAIVERS = ("rtol", "atol", "exam", *_ARRAY_WAIVERS)
_LEAST_SECONDS = 0.001


@dataclass(frozen=True)
class CaptureSettings:
    """How to tune captures."""

    tuned: Path
    devices: Devices
    #: Keywords of `ks.tune`. Those that list arrays apply to the kernels that have such arrays.
    options: Mapping[str, Any]
    #: The seconds for all the searches together.
    budget_s: float = math.inf
    #: The most configurations to choose for each kernel.
    max_configs: int | None = None


@dataclass
class CaptureOutcome:
    """What became of one capture on one device model."""

    path: Path
    kernel: str = ""
    device: str = ""
    key: Key = field(default_factory=dict)
    #: The trial of the configuration that the program ran, and that of the one which it is to run.
    captured: Trial | None = None
    chosen: Trial | None = None
    result: Result | None = None
    #: Why it has no choice.
    error: KernsmithError | None = None

    @property
    def speedup(self) -> float | None:
        before, after = (trial and trial.time for trial in (self.captured, self.chosen))
        return before / after if before and after else None


def tune_captures(paths: Sequence[Path], settings: CaptureSettings) -> list[CaptureOutcome]:
    """Writes a choice for each capture to the tuned file. One that cannot be read or tuned does not stop the rest."""
    outcomes, kernels = list[CaptureOutcome](), defaultdict[str, list[Capture]](list)
    for path in paths:
        try:
            capture = read_capture(path)
            kernels[_kernel_identity(capture)].append(capture)
        except FormatError as error:
            outcomes.append(CaptureOutcome(path, error=error))
    captures = [capture for own in kernels.values() for capture in own]
    _require_arrays(captures, settings.options)
    budget = _SharedBudget(len(captures), time.monotonic() + settings.budget_s, settings.options.get("quiet", False))
    with keeping_workers(), tempfile.TemporaryDirectory(prefix="kernsmith-") as scratch:
        for own in kernels.values():
            try:
                models = models_of(own[0].header["kernel"]["backend"], settings.devices)
            except KernsmithError as error:
                outcomes += [CaptureOutcome(each.path, each.header["kernel"]["name"], error=error) for each in own]
                models = []
            budget.total += len(own) * (len(models) - 1)
            for model in models:
                outcomes += _tune_kernel(own, model, settings, budget, Path(scratch))
    return outcomes


def _kernel_identity(capture: Capture) -> str:
    """Returns a digest that is the same for the captures whose searches can learn from each other."""
    with malformed(capture.path):
        kernel = capture.header["kernel"]
        if not all(isinstance(each, str) for each in (kernel["name"], kernel["backend"], *_names(capture))):
            raise TypeError("a name is not a string")
        parts = [kernel.get(name) for name in ("name", "backend", "defines", "builds", "files", "descriptor")]
        return digest(parts, kernel.get("space", {}).get("parameters"))


def _names(capture: Capture) -> list[str]:
    return [entry["name"] for entry in capture.header["arguments"]]


def _require_arrays(captures: Sequence[Capture], options: Mapping[str, Any]) -> None:
    known = {name for capture in captures for name in _names(capture)}
    for role in _ARRAY_WAIVERS:
        for name in (name for name in options.get(role, ()) if captures and name not in known):
            raise UsageError(f"{role}: no captured kernel has an array {name}")


@dataclass
class _SharedBudget:
    """Counts the searches, and shares the time that is left among those to come."""

    total: int
    deadline: float
    is_quiet: bool
    started: set[int] = field(default_factory=set)

    def start(self, outcome: CaptureOutcome) -> dict[str, Any]:
        """Announces a search, and returns its keywords."""
        self.started.add(id(outcome))
        if not self.is_quiet:
            key = f" at {show(outcome.key)}" * bool(outcome.key)
            say(f"[{len(self.started)}/{self.total}] {outcome.kernel}{key}, from {outcome.path.name}")
        share = max((self.deadline - time.monotonic()) / (self.total - len(self.started) + 1), _LEAST_SECONDS)
        return {"quiet": self.is_quiet} | ({"budget_s": share} if share < math.inf else {})


@dataclass(frozen=True, kw_only=True)
class _CapturedCall(WorkloadCall):
    """A call that notes its errors in its outcome, and always measures the configuration that was captured."""

    outcome: CaptureOutcome
    captured: Config

    def search(self, keywords: Mapping[str, Any]) -> Sequence[Trial]:
        trials: list[Trial] = []
        with _noting(self.outcome):
            trials += super().search(keywords)
            if (result := self.outcome.result) and all(trial.config != self.captured for trial in trials):
                trials += self.measure([self.captured], result.best.config, False)
            self.outcome.captured = next((trial for trial in trials if trial.config == self.captured), None)
        return trials


@contextlib.contextmanager
def _noting(outcome: CaptureOutcome) -> Iterator[None]:
    outcome.error = None
    try:
        yield
    except KernsmithError as error:
        outcome.error = error
    except Exception as error:  # as when a header that somebody has edited makes no sense to a generator
        outcome.error = FormatError(f"{outcome.path} cannot be tuned: {type(error).__name__}: {error}")


def _tune_kernel(
    captures: Sequence[Capture], model: DeviceInfo, settings: CaptureSettings, budget: _SharedBudget, scratch: Path
) -> list[CaptureOutcome]:
    outcomes, calls = [CaptureOutcome(each.path, each.header["kernel"]["name"], model.name) for each in captures], []
    for capture, outcome in zip(captures, outcomes, strict=True):
        with _noting(outcome), malformed(capture.path):
            call, captured = _call_of(capture, model, settings, scratch), decode_config(capture.header["config"])
            outcome.key = call.case.key
            tune = functools.partial(_search, call.tuned_with, budget, outcome)
            defaults = [*call.defaults, *[captured] * (captured in call.selector.spec.space)]
            fields: dict[str, Any] = vars(call) | {"tune": tune, "defaults": defaults}
            calls.append(_CapturedCall(**fields, outcome=outcome, captured=captured))
    budget.total -= len(captures) - len(calls)
    try:
        for call, trial in zip(calls, tune_calls(calls, None, settings.max_configs).chosen, strict=True):
            call.outcome.chosen = trial
    except KernsmithError as error:  # in the steps that they share
        for call in calls:
            call.outcome.error = call.outcome.error or error
    return outcomes


def _search(
    tune: Callable[[dict[str, Any]], Result], budget: _SharedBudget, outcome: CaptureOutcome, keywords: dict[str, Any]
) -> Result:
    outcome.result = None
    outcome.result = tune(keywords | budget.start(outcome))
    return outcome.result


def _call_of(capture: Capture, model: DeviceInfo, settings: CaptureSettings, scratch: Path) -> WorkloadCall:
    header, (values, changed) = capture.header, capture.arguments()
    kernel, names = header["kernel"], _names(capture)
    options = {name: value for name, value in header["waivers"].items() if name in _WAIVERS}
    for name, given in settings.options.items():
        is_list = name in _ARRAY_WAIVERS
        options[name] = [*options.get(name, ()), *(each for each in given if each in names)] if is_list else given
    expect = changed or Baseline(decode_config(header["config"]))  # which warns that it can tell little
    options |= {"expect": expect, "device": None, "devices": replace(settings.devices, only=model), "quiet": True}
    if kernel["kind"] == "gemm":
        orders = {name: encoding.from_data(tape) for name, tape in kernel["orders"].items()}
        product = GemmSpec(encoding.from_data(kernel["descriptor"]), values, model, orders)
        return choices.workload_call(product, settings.tuned, choices.tolerances_for(product) | options)
    spec, arguments = _spec_of(kernel, scratch), Arguments(kernel["name"], values)
    table = ChoiceTable(spec.name, spec.backend, spec.defines, [settings.tuned])
    case = case_for(table, arguments, decode_config(header["key"]), model)
    return WorkloadCall(Selector(spec, table), case, arguments, options)


def _spec_of(kernel: Mapping[str, Any], scratch: Path) -> KernelSpec:
    match kernel["kind"]:
        case "source":
            return CapturedSource(kernel, scratch)
        case "triton":
            return CapturedTriton(kernel)
    raise ValueError(f"no kernel is of the kind {kernel['kind']!r:.40}")
