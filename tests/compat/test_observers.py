"""A script's observers. NVML is the stand-in."""

import cloudpickle
import numpy as np
import pytest

from kernsmith import KernsmithWarning, UsageError
from kernsmith.compat.kernel_tuner import nvml
from kernsmith.compat.kernel_tuner.accuracy import AccuracyObserver, TunablePrecision
from kernsmith.compat.kernel_tuner.observers import BenchmarkObserver, OutputObserver, PrologueObserver
from kernsmith.compat.kernel_tuner.observers.register import RegisterObserver


def test_state_comes_back_in_order_and_outlives_a_crash(tune, capsys):
    class Keeping(BenchmarkObserver):
        def __init__(self, seen):
            self.seen = seen

        def register_configuration(self, params):
            self.seen.append(params["A"])
            print("at", params["A"])

        def get_results(self):
            return {"count": len(self.seen)}

    tune("if (A == 2) abort(); return A;", {"A": [4]})  # compiled already, so it would be ready first
    with pytest.warns(KernsmithWarning, match="A=2 failed"):
        results, _ = tune("if (A == 2) abort(); return A;", {"A": [1, 2, 3, 4]}, observers=[Keeping(seen := [])])
    assert seen == [1, 3, 4]
    assert [each.get("count") for each in results] == [1, None, 2, 3]
    assert capsys.readouterr().out == "at 1\nat 3\nat 4\n"


def test_hooks_surround_the_runs_that_are_timed(tune):
    class Timing(BenchmarkObserver):
        times = ()

        def after_finish(self):
            self.times += (self.dev.last_result,)

        def get_results(self):
            return {"seen": list(self.times)}

    class Before(PrologueObserver, Timing):
        def get_results(self):
            return {"before": len(self.times)}

    observers = [Timing(), lambda settings: Before()]
    (result,), _ = tune("static int n; return ++n;", {"A": [1]}, observers=observers, iterations=3)
    assert result["seen"] == result["times"]
    assert (np.diff(result["times"]).round().tolist(), result["before"]) == ([1, 1], 1)


def test_an_observer_that_never_works_raises_and_one_that_stumbles_does_not(tune):
    class Inverse(BenchmarkObserver):
        def register_configuration(self, params):
            self.inverse = 1 / params["A"]

        def get_results(self):
            return {}

    with pytest.raises(NotImplementedError, match="counting registers"):
        tune("return 1;", {"A": [1]}, observers=[RegisterObserver()])
    with pytest.warns(KernsmithWarning, match="ZeroDivisionError"):
        results, _ = tune("return 1;", {"A": [1, 0, 2]}, observers=[Inverse()])
    assert ["__error__" in each for each in results] == [False, True, False]


def test_an_observer_of_outputs_needs_no_answer(tune):
    class First(OutputObserver):
        def process_output(self, answer, output):
            self.first = output[0][0]

        def get_results(self):
            return {"first": self.first}

    results, _ = tune("y[0] = A; return 1;", {"A": [1, 2]}, observers=[First()])
    assert [each["first"] for each in results] == [1, 2]


def test_the_arguments_do_not_travel_with_an_observer_of_outputs(tune, monkeypatch):
    y, sizes, dumps = np.zeros((200, 300), order="F"), [], cloudpickle.dumps
    monkeypatch.setattr(cloudpickle, "dumps", lambda value: sizes.append(len(pickled := dumps(value))) or pickled)
    answer = np.zeros(y.shape, np.int8)
    answer[1, 0] = 1
    options = {"answer": [answer], "observers": [AccuracyObserver("max")]}
    (result,), _ = tune("y[1] = 1; return 1;", {"T": ["float"]}, TunablePrecision("T", y), **options)
    assert result["error"] == 0
    assert answer.nbytes < max(sizes) < 2 * answer.nbytes


@pytest.mark.system
def test_clocks_are_applied_read_and_restored(machine, tune):
    clocks = nvml.get_nvml_gr_clocks(1, 2, quiet=True)
    observer = nvml.NVMLObserver(["nvml_power", "nvml_energy", "core_freq"], device=1)
    results, _ = tune("for (volatile int i = 0; i < 100000; i++); return 1;", clocks, observers=[observer])
    fast, slow = results
    assert [each["core_freq"] for each in results] == clocks["nvml_gr_clock"]
    assert slow["nvml_power"] == pytest.approx(machine.nvml.demand(slow["core_freq"]), rel=0.2)
    assert fast["nvml_power"] > slow["nvml_power"]
    assert fast["nvml_energy"] > 0
    assert machine.is_restored


def test_a_gpu_is_read_and_not_set(machine):
    gpu = nvml.nvml(1)
    limits = nvml.get_nvml_pwr_limits(1, 3, quiet=True)["nvml_pwr_limit"]
    assert [1000 * limits[0], 1000 * limits[-1]] == gpu.pwr_constraints
    assert nvml.get_nvml_mem_clocks(1, quiet=True)["nvml_mem_clock"] == gpu.supported_mem_clocks
    assert nvml.get_idle_power(1, 1) == pytest.approx(gpu.pwr_usage() / 1000, rel=0.5)
    with pytest.raises(NotImplementedError, match="tune nvml_gr_clock"):
        gpu.gr_clock = 900
    assert machine.is_untouched


def test_a_clock_needs_its_observer(tune):
    with pytest.raises(UsageError, match="needs an NVMLObserver"):
        tune("return 1;", {"nvml_gr_clock": [900]})
