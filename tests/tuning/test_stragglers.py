"""A slow compile holds up no other trial, and is never blamed on its configuration."""

import os
import threading

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.search.model.strategy import ModelStrategy
from kernsmith.search.strategy import Search
from kernsmith.tuning.journal import read_store


@pytest.fixture
def gate(tmp_path):
    """A pipe that the assembler reads. A compile that needs it lasts until it is opened."""
    os.mkfifo(path := tmp_path / "gate")
    return path


def open_once_tried(gate, store, count):
    """Lets the slow compile end, but only after `count` other trials."""

    def wait_and_open():
        kit.wait_until(lambda: store.exists() and len(list(read_store(store, lambda header: True))) >= count)
        gate.with_name("empty").touch()
        waiting = os.open(gate, os.O_RDWR)
        gate.with_name("empty").replace(gate)
        os.close(waiting)

    threading.Thread(target=wait_and_open, daemon=True).start()


def in_batches(search):
    configs = list(search.space)
    for start in range(0, len(configs), 8):
        yield configs[start : start + 8]


@pytest.mark.system
@pytest.mark.parametrize("strategy", ["exhaustive", in_batches])
def test_a_slow_compile_gives_its_place_in_the_budget_to_another(strategy, gate, tmp_path):
    result = kit.tune(kit.gated_kernel(gate), strategy=strategy, budget=10, store=tmp_path / "runs", exam=False)
    statuses = kit.statuses("P", result)
    assert list(statuses.values()) == ["ok"] * 10
    assert {"P": 0} in result.set_aside
    assert "set aside, as far slower to compile" in result.summary()
    assert {record.trial.config["P"] for _, record in read_store(tmp_path / "runs", bool)} == statuses.keys()


@pytest.mark.system
def test_a_search_of_the_whole_space_can_end_without_it(gate):
    result = kit.tune(kit.gated_kernel(gate), skip_slow_compiles=True, exam=False)
    assert kit.statuses("P", result) == dict.fromkeys(range(1, 12), "ok")
    assert (result.set_aside, result.ended) == ([{"P": 0}], "only slow compiles were left")


def test_a_repeatable_search_cannot_skip_it():
    with pytest.raises(ks.UsageError, match="repeatable=True waits for every compile"):
        kit.tune(kit.kernel("c"), repeatable=True, skip_slow_compiles=True)


@pytest.mark.system
def test_it_is_set_aside_too_when_all_its_peers_are_cached(gate):
    kernel = kit.gated_kernel(gate)
    ks.precompile(kernel, list(kernel.space)[1:])
    assert kit.tune(kernel, strategy="exhaustive", budget=10, compile_timeout=20, exam=False).set_aside == [{"P": 0}]


@pytest.mark.system
def test_on_a_cpu_the_last_trials_do_not_wait_for_it_until_the_time_is_spent(gate, tmp_path):
    open_once_tried(gate, tmp_path / "runs", 11)
    result = kit.tune(kit.gated_kernel(gate), budget_s=30, store=tmp_path / "runs", exam=False)
    assert kit.statuses("P", result) == dict.fromkeys(range(12), "ok")


@pytest.mark.system
def test_it_is_finished_when_nothing_else_is_left(gate, tmp_path):
    open_once_tried(gate, tmp_path / "runs", 11)
    result = kit.tune(kit.gated_kernel(gate), strategy=in_batches, budget_s=40, store=tmp_path / "runs", exam=False)
    assert kit.statuses("P", result) == dict.fromkeys(range(12), "ok")
    assert (result.set_aside, result.ended) == ([], "the whole space was searched")


class Listening:
    """Proposes the space in order, and notes the order of the outcomes."""

    takes_any_order = True

    def __init__(self):
        self.configs, self.heard, self.compile_times = None, [], {}

    def __call__(self, search):
        self.configs = iter(search.space)
        return self

    def ask(self):
        return next(self.configs, None)

    def tell(self, config, cost):
        self.heard.append((config["P"], cost < np.inf))

    def tell_compile_time(self, config, seconds):
        self.compile_times[config["P"]] = seconds


@pytest.mark.parametrize("repeatable", [False, True])
def test_outcomes_overtake_a_slow_trial_unless_the_order_is_to_repeat(repeatable, tmp_path):
    last, strategy = tmp_path / "last", Listening()
    body = f'if (P == 0) while (access("{last}", F_OK)) usleep(1000); if (P == 3) close(creat("{last}", 0600));'
    preamble = "#include <fcntl.h>\n#include <unistd.h>\n"
    kernel = kit.kernel("c", f"y[i] += a * x[i]; if (!i) {{ {body} }}", preamble=preamble, space={"P": range(4)})
    kit.tune(kernel, strategy=strategy, devices=[0, 0], repeatable=repeatable, exam=False)
    assert sorted(strategy.heard) == [(value, True) for value in range(4)]
    assert (strategy.heard[0][0] == 0) == repeatable
    assert len(strategy.compile_times) == (0 if repeatable else 4)


def test_the_model_learns_to_leave_what_compiles_slowly():
    space = ks.Space(A=[2**power for power in range(8)], B=range(1, 41), C=range(20))

    def share_of_slow(tells):
        strategy, slow = ModelStrategy(Search(space, np.random.default_rng(0), None)), []
        for _ in range(80):
            config = strategy.ask()
            slow.append(config["A"] >= 64)
            strategy.tell(config, 1 + abs(config["B"] - 20) / 20)  # A gains nothing
            if tells:
                strategy.tell_compile_time(config, 1 + config["A"] ** 2 / 100)
        return np.mean(slow[20:])

    assert share_of_slow(tells=True) < share_of_slow(tells=False) / 2


def test_the_model_finds_the_optimum_from_outcomes_in_any_order():
    space, rng = ks.Space(A=range(1, 31), B=range(1, 31)), np.random.default_rng(0)
    strategy = ModelStrategy(Search(space, rng, None))
    pending, costs = [strategy.ask() for _ in range(16)], []
    for _ in range(70):
        config = pending.pop(rng.integers(1, 16))  # the first never ends
        costs.append(1 + abs(config["A"] - 21) + abs(config["B"] - 9))
        strategy.tell(config, costs[-1])
        pending.append(strategy.ask())
    assert min(costs) == 1


def test_a_stored_search_resumes_with_its_own_trials_and_another_seed_does_not(tmp_path):
    kernel = kit.timed_kernel("20 + P", {"P": range(200)})

    def tried(budget, seed=0):
        result = kit.tune(kernel, budget=budget, seed=seed, store=tmp_path, in_flight=2, exam=False)
        return kit.by("P", result)

    first = tried(12)
    longer = tried(14)
    assert list(longer)[:12] == list(first)
    assert not tried(3, seed=1).keys() <= longer.keys()


def test_a_search_resumes_in_the_order_of_its_proposals_whichever_trial_ended_first(tmp_path):
    kernel, options = kit.kernel("c", space={"P": range(50)}), {"budget": 4, "store": tmp_path, "exam": False}
    first = kit.tune(kernel, **options)
    (journal,) = tmp_path.rglob("*.jsonl")
    header, *lines, end = journal.read_text().splitlines(keepends=True)
    journal.write_text("".join([header, *reversed(lines), end]))
    assert list(kit.by("P", kit.tune(kernel, **options))) == list(kit.by("P", first))


def test_a_search_does_not_resume_from_trials_that_an_edit_has_spoilt(tmp_path):
    class Resuming(Listening):
        def resume(self, configs):
            resumed.append(len(configs))

    resumed = []
    for option in ("-O1", "-O1", "-O2"):
        kit.tune(
            kit.kernel("c", space={"P": [1, 2]}, options=[option]), strategy=Resuming(), store=tmp_path, exam=False
        )
    assert resumed == [0, 2, 0]
