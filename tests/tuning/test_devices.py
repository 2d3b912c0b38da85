"""Several devices of this machine."""

import json
import os
from collections import Counter

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.tuning.journal import read_store
from kernsmith.tuning.local import worker

SPACE = {"P": range(10)}


def on_pocl(devices, code):
    """PoCL reads its list of devices once in a process. What `code` prints is JSON."""
    return json.loads(kit.run_script("import json\n" + code, env=os.environ | {"POCL_DEVICES": devices}))


@pytest.mark.system
def test_two_opencl_devices_share_a_search_and_a_journal_and_one_times_the_finalists(tmp_path):
    code = f"""
class Where:
    def open(self, device, parameters): self.index = device.index
    def observe(self, probe): return {{"index": self.index}}
kernel = kit.kernel("opencl", "y[i] += a * x[i] + (P == 2);", space={{"P": range(3), "Q": range(8)}})
result = kit.tune(kernel, devices="all", observers=[Where()], store={str(tmp_path)!r})
print(json.dumps([len(result.others), [(t.config["P"], t.status, t.metrics, t.finalist) for t in result.trials]]))"""
    others, trials = on_pocl("pthread pthread", code)
    assert (others, len(trials)) == (0, 24)
    assert {(p, status) for p, status, _, _ in trials} == {(0, "ok"), (1, "ok"), (2, "wrong")}
    assert {metrics["index"] for _, _, metrics, _ in trials if metrics} == {0, 1}
    assert {metrics["index"] for _, _, metrics, is_finalist in trials if is_finalist} == {0}
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.system
def test_each_model_gets_its_own_result_journal_and_tuned_entry(tmp_path):
    code = f"""
calls = []
def reference(y, x, a, n):
    calls.append(n)
    return y + a * x
kernel = kit.kernel("opencl", space={{"P": [0, 1]}})
options = dict(devices=[1, 0], expect=reference, store={str(tmp_path / "runs")!r}, quiet=True)
result = ks.autotuned(kernel, "n", {str(tmp_path / "tuned.json")!r}, **options).tune(*kit.axpy_data()[0])
print(json.dumps([calls, [(r.device, len(r.trials), r.best.config, r.verified) for r in (result, *result.others)]]))"""
    calls, results = on_pocl("basic pthread", code)
    assert calls == [kit.N]
    assert [(name.split("-")[0], count, verified) for name, count, _, verified in results] == [
        ("pthread", 2, True),
        ("basic", 2, True),
    ]
    choices = json.loads((tmp_path / "tuned.json").read_text())["choices"]
    assert {each["device"]: each["config"] for each in choices} == {name: best for name, _, best, _ in results}
    headers = [header for header, _ in read_store(tmp_path / "runs", lambda header: True)]
    assert len({header["problem"] for header in headers}) == len({header["device"]["name"] for header in headers}) == 2


@pytest.mark.system
def test_a_product_is_tuned_for_each_model_and_a_fit_refuses_to_mix_them(tmp_path):
    code = f"""
a = np.ones((8, 8), np.float32)
gemm = ks.ops.Gemm(backend="opencl", tuned={str(tmp_path / "gemm.json")!r})
result = gemm.tune(gemm.kernel(a, a), devices="all", budget=1, exam=False)
try:
    ks.Variants("axpy").add("kernel", kit.kernel("opencl")).fit([kit.axpy_data()[0]], devices="all")
except ks.UsageError as error:
    print(json.dumps([[each.device for each in (result, *result.others)], str(error)]))"""
    names, refusal = on_pocl("basic pthread", code)
    assert [name.split("-")[0] for name in names] == ["basic", "pthread"]
    assert [each["device"] for each in json.loads((tmp_path / "gemm.json").read_text())["choices"]] == names
    assert "a fit is for one device model" in refusal
    assert all(name in refusal for name in names)


@pytest.mark.own_processes
@pytest.mark.system
def test_a_fit_hands_its_workers_from_input_to_input_and_shares_a_store_with_one_device(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(worker, "Child", lambda *args, new=worker.Child: started.append(1) or new(*args))
    inputs, log = [kit.axpy_data(n)[0] for n in (10, 20)], tmp_path / "log"
    pick = ks.Variants("axpy").add("kernel", kit.logging_kernel(log, {"P": [1, 2]}, "P == 2 ? 20 : 2000"))
    pick.feature("n", lambda y, x, a, n: n).fit(inputs, devices=[0, 0], store=tmp_path, quiet=True)
    assert (pick.config_for(*inputs[0]), len(started), set(kit.take_log(log))) == ({"P": 2}, 2, {1, 2})
    pick.fit(inputs, store=tmp_path, quiet=True)
    assert kit.take_log(log) == []
    with pytest.raises(ks.UsageError, match="these are functions"):
        ks.Variants("sum").add("sum", sum).fit([([1],)], devices="all")


@pytest.mark.system
def test_every_failure_has_the_status_that_it_has_on_one_device():
    assert kit.statuses("P", kit.tune(kit.faulty_kernel(), devices=[0, 0, 0], timeout=1)) == kit.FAULTS


@pytest.mark.system
def test_a_check_sees_the_outputs_of_the_trial_that_it_judges():
    seen = []

    def check(outputs):
        seen.append((outputs.config["P"], set(outputs["y"].tolist())))

    kernel = kit.kernel("c", "y[i] = P; if (!i) usleep(300);", preamble="#include <unistd.h>\n", space=SPACE)
    kit.tune(kernel, expect=None, check=check, devices=[0, 0, 0])
    assert {p for p, _ in seen} == set(range(10))
    assert all(values == {p} for p, values in seen)


def test_a_baseline_holds_every_worker_to_its_outputs():
    kernel = kit.kernel("c", "y[i] = P % 2;", space=SPACE)
    result = kit.tune(kernel, expect=ks.Baseline(P=1), devices=[0, 0])
    assert kit.statuses("P", result) == {p: "ok" if p % 2 else "wrong" for p in range(10)}


def in_batches(search):
    configs = list(search.space)
    for start in range(0, len(configs), 6):
        yield configs[start : start + 6]


class InTurn:
    def __init__(self, search):
        self.configs = iter(search.space)

    def ask(self):
        return next(self.configs, None)

    def tell(self, config, cost):
        pass


@pytest.mark.system
@pytest.mark.parametrize("strategy", [in_batches, InTurn])
def test_a_trial_that_waits_for_all_the_others_holds_none_of_them_up(strategy, tmp_path):
    last = tmp_path / "last"
    body = f'if (P == 0) while (access("{last}", F_OK)) usleep(1000); if (P == 9) close(creat("{last}", 0600));'
    preamble = "#include <fcntl.h>\n#include <unistd.h>\n"
    kernel = kit.kernel("c", f"y[i] += a * x[i]; if (!i) {{ {body} }}", preamble=preamble, space=SPACE)
    result = kit.tune(kernel, strategy=strategy, in_flight=2, devices=[0, 0], timeout=60)
    assert Counter(trial.status for trial in result.trials) == {"ok": 10}


@pytest.mark.system
def test_a_time_budget_ends_the_trials_on_every_worker():
    kernel = kit.kernel(
        "c", "y[i] += a * x[i]; if (P) sleep(60);", preamble="#include <unistd.h>\n", space={"P": [1, 2, 0]}
    )
    result = kit.tune(kernel, strategy="exhaustive", budget_s=0.5, devices=[0, 0, 0])
    assert (kit.statuses("P", result), result.ended) == ({0: "ok"}, "the time budget was spent")


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"devices": "al"}, ks.UsageError, 'devices is "all", a list'),
        ({"devices": 0}, ks.UsageError, "write device=0"),
        ({"devices": []}, ks.UsageError, "from 1 to 256"),
        ({"devices": range(10**20)}, ks.UsageError, "from 1 to 256"),
        ({"devices": [0, None]}, ks.UsageError, "not None"),
        ({"devices": [0], "device": 0}, ks.UsageError, "not both"),
        ({"devices": [np.int64(0), 7]}, ks.DeviceError, "no device 7"),
    ],
)
def test_devices_that_mean_nothing_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        kit.tune(kit.kernel("c"), **options)


@pytest.mark.gpu
@pytest.mark.parametrize("devices", ["all", [0, 0]])
def test_cuda_workers_share_a_search_and_survive_a_fault(devices):
    body = "y[i] += a * x[i] + (P == 2); if (P == 3) *(volatile int *)8 = 1;"
    result = kit.tune(kit.kernel("cuda", body, space={"P": range(24)}), devices=devices)
    assert kit.statuses("P", result) == dict.fromkeys(range(24), "ok") | {2: "wrong", 3: "crash"}
    assert result.best.finalist
