"""A stored trial is reused exactly as long as it holds."""

import errno
import os

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.tuning.journal import read_store


@pytest.fixture
def store(tmp_path):
    return tmp_path / "runs"


def reused(result):
    return [trial.reused for trial in result.trials]


def test_a_second_run_runs_nothing_and_a_wider_one_only_what_is_new(store, tmp_path):
    log = tmp_path / "log"
    first = kit.tune(kit.logging_kernel(log, {"P": [1, 2]}, "P * 2000"), store=store)
    kit.take_log(log)
    second = kit.tune(kit.logging_kernel(log, {"P": [1, 2]}, "P * 2000"), store=store)
    assert kit.take_log(log) == []
    assert [trial.time for trial in second.trials] == [trial.time for trial in first.trials]
    assert second.verified
    kit.tune(kit.logging_kernel(log, {"P": [1, 2, 3]}, "P * 2000"), store=store, strategy="random")
    assert set(kit.take_log(log)) == {3}


def test_a_changed_source_header_size_or_setting_is_measured_again(store, tmp_path):
    header, path = tmp_path / "cost.h", tmp_path / "k.c"
    header.write_text("#define COST 100")
    path.write_text(kit.source("c", "y[i] += a * x[i]; if (!i) busy(COST);", preamble=f'#include "cost.h"\n{kit.BUSY}'))
    kernel = kit.from_source("c", path)

    def run(n=kit.N, **options):
        args, expect = kit.axpy_data(n)
        return kit.tune(kernel, args, expect=expect, store=store, **options).best

    assert [run().reused, run().reused, run(n=999).reused, run(l2="warm").reused] == [False, True, False, False]
    header.write_text("#define COST 900")
    assert run().time > 900e-6
    path.write_text(path.read_text().replace("(COST)", "(COST * 3)"))
    assert run().time > 2700e-6


def test_integer_contents_count_and_float_contents_only_on_request(store):
    kernel = kit.kernel("c", "y[i] = x[at[i]];", "float *y, const float *x, const int *at, int n")

    def is_reused(x, at, **options):
        args = [np.zeros(2, np.float32), np.float32(x), np.int32(at), 2]
        return kit.tune(kernel, args, store=store, **options).best.reused

    assert [is_reused([1, 2], [0, 1]), is_reused([3, 4], [0, 1]), is_reused([1, 2], [1, 0])] == [False, True, False]
    assert [is_reused(x, [0, 1], key_floats=True) for x in ([1, 2], [1, 2], [3, 4])] == [False, True, False]


@pytest.mark.system
def test_under_a_new_check_a_stored_winner_is_verified_and_a_stored_wrong_is_tried_again(store):
    kernel = kit.kernel("c", "y[i] = P; if (!i) busy(P * P * P * 400);", preamble=kit.BUSY, space={"P": [1, 2, 3]})
    assert kit.tune(kernel, expect=None, scratch="y", store=store).best.config == {"P": 1}
    second = kit.tune(kernel, expect={"y": 2}, store=store)
    assert (second.best.config, second.verified, second.trials[0].status) == ({"P": 2}, True, "wrong")
    assert (second.trials[2].reused, second.trials[2].verified) == (True, False)
    assert kit.tune(kernel, expect={"y": 2}, atol=1.5, store=store).best.config == {"P": 1}
    assert kit.tune(kernel, expect=None, check=lambda out: out["y"][0] == 3, store=store).best.config == {"P": 3}


@pytest.mark.system
def test_a_timeout_is_tried_again_only_under_a_longer_limit(store):
    kernel = kit.timed_kernel("P * 600e3", {"P": [0, 1]})
    outcomes = [kit.tune(kernel, timeout=limit, store=store, exam=False).trials[1] for limit in (0.3, 0.2, 2)]
    assert [(t.status, t.reused) for t in outcomes] == [("timeout", False), ("timeout", True), ("ok", False)]


@pytest.mark.system
def test_two_processes_share_a_store(store):
    run = "kit.tune(kit.timed_kernel('P', dict(P=range({}, {}))), store={!r})"
    processes = [kit.start_script(run.format(*span, str(store))) for span in ((0, 8), (4, 12))]
    assert [process.communicate()[1] for process in processes] == ["", ""]
    assert {record.trial.config["P"] for _, record in read_store(store, lambda _: True)} == set(range(12))


def test_a_torn_last_record_costs_only_itself(store):
    kernel = kit.timed_kernel("P * 1000", {"P": [1, 2, 3]})
    kit.tune(kernel, store=store, jobs=1)
    (path,) = store.iterdir()
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:4])[:-20])
    assert reused(kit.tune(kernel, store=store))[1:] == [True, False]


def test_on_a_full_disk_the_run_goes_on_and_saves_when_it_can(store, monkeypatch):
    write, room = os.write, [900]

    def write_what_fits(descriptor, data):
        if ".jsonl" not in os.readlink(f"/proc/self/fd/{descriptor}"):
            return write(descriptor, data)
        if not room[0]:
            room[0] = 10**9  # somebody has made room
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = write(descriptor, data[: room[0]])
        room[0] -= written
        return written

    monkeypatch.setattr(os, "write", write_what_fits)
    kernel = kit.kernel("c", space={"P": range(6)})
    with pytest.warns(ks.KernsmithWarning, match="No space left"):
        assert len(kit.tune(kernel, store=store).trials) == 6
    assert all(reused(kit.tune(kernel, store=store)))


def test_a_store_that_is_a_file_is_refused(store):
    store.write_text("precious")
    with pytest.raises(ks.UsageError, match="is a file"):
        kit.tune(kit.kernel("c"), store=store)
    assert store.read_text() == "precious"


def test_a_crash_is_tried_again_under_another_check(store):
    kernel = kit.kernel("c", "if (P && x[i] < 0) __builtin_trap(); y[i] = x[i];", space={"P": [0, 1]})
    runs = ([np.zeros(1, np.float32), np.float32([x]), 0.0, 1] for x in (-1, -1, 1))
    outcomes = [kit.tune(kernel, args, expect=args[1], store=store).trials[1] for args in runs]
    assert [(t.status, t.reused) for t in outcomes] == [("crash", False), ("crash", True), ("ok", False)]


@pytest.mark.system
def test_past_the_time_budget_slow_finals_are_skipped_and_the_winner_is_still_verified(store, tmp_path):
    log = tmp_path / "log"
    kernel = kit.logging_kernel(log, {"P": [1]}, 200e3)
    first = kit.tune(kernel, expect=None, budget_s=0.1, store=store).best
    assert not first.finalist
    assert len(kit.take_log(log)) <= 4 + 6  # its trial, and the second that its exam gets
    assert kit.tune(kernel, budget_s=0.1, store=store).verified
    assert 1 <= len(kit.take_log(log)) <= 6
    with pytest.raises(ks.TuningError, match="wrong"):
        kit.tune(kernel, expect={"y": 0}, budget_s=0.1, store=store)


@pytest.mark.parametrize("is_alike", [True, False])
@pytest.mark.system
def test_times_of_other_float_data_are_believed_only_if_a_few_hold(store, tmp_path, is_alike):
    log = tmp_path / "log"
    # Each time is long enough that losing the CPU for a time slice stays within the spot check's allowance for noise.
    microseconds = f"20000 + 10000 * ({int(is_alike)} || x[0] > 0 ? P : 9 - P)"
    kernel = kit.logging_kernel(log, {"P": range(1, 9)}, microseconds)

    def run(x):
        args = [np.zeros(1, np.float32), np.float32([x]), 1.0, 1]
        return kit.tune(kernel, args, expect={"y": x}, store=store, exam=False)

    assert run(1).best.config == {"P": 1}
    second = run(-1)
    assert (second.best.config, reused(second)) == ({"P": 1 if is_alike else 8}, [is_alike] * 8)
    kit.take_log(log)
    assert (run(-1).best.config, kit.take_log(log)) == (second.best.config, [])
