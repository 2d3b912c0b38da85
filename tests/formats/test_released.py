"""What commit fc71403 stored opens whole. Its `program.py` wrote the samples, which must never be written again.

The journal's `host` was replaced by the digest of the name "example". All else is as it was written.
"""

import platform
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tuned_files import choices_in

import kernsmith as ks
from kernsmith.backends import find_device
from kernsmith.capture.tuning import CaptureSettings, tune_captures
from kernsmith.checking.findings import Exam
from kernsmith.core.digest import digest
from kernsmith.kernel.capturing.file import read_capture
from kernsmith.ops.calling.call import CallOptions
from kernsmith.ops.gemm import encoding
from kernsmith.ops.gemm.choices import call_for
from kernsmith.ops.gemm.kernel import GemmSpec
from kernsmith.select.models.model_file import read_model
from kernsmith.select.tuned_file import read_table, update_table
from kernsmith.tuning import tune
from kernsmith.tuning.devices import Devices, LocalMachine
from kernsmith.tuning.journal import Cursor

SAMPLES = Path(__file__).parents[1] / "fixtures" / "fc71403"
program = SimpleNamespace(**runpy.run_path(str(SAMPLES / "program.py")))
AXPY_SOURCE = "ef01c866fa02+b13f0d989d42"
PRODUCT_SIZES = {"batch": 1, "m": 3, "n": 2, "k": 4}
PRODUCT_KEY = PRODUCT_SIZES | {"layout": "km,kn,nm!", "semiring": "plus_times", "functions": "25e4c93e"}


def copy_of(name, directory, replacements):
    text = (SAMPLES / name).read_text()
    for old, new in replacements.items():
        text = text.replace(old, new)
    (directory / name).write_text(text)
    return directory / name


def captured(kernel):
    (path,) = (SAMPLES / "captures").glob(f"{kernel}-*.capture")
    return read_capture(path)


def test_a_capture_of_a_c_kernel_is_tuned_against_its_outputs(tmp_path):
    capture = captured("axpy")
    (y, x, a, n), changed = capture.arguments()
    assert (y.tolist(), x.tolist(), x.dtype, a, n) == ([1] * 6, [0, 1, 2, 3, 4, 5], np.float32, 2.0, 6)
    assert {position: each.tolist() for position, each in changed.items()} == {0: [1, 3, 5, 7, 9, 11]}
    assert (y.ctypes.data % 256, x.ctypes.data % 256) == (208, 80)

    settings = CaptureSettings(tmp_path / "t.json", Devices(LocalMachine((0,))), {"exam": False, "quiet": True})
    (outcome,) = tune_captures([capture.path], settings)
    assert outcome.error is None
    assert {trial.config["TILE"]: trial.status for trial in outcome.result.trials} == {1: "ok", 4: "wrong"}
    (choice,) = choices_in(tmp_path / "t.json")
    assert (choice.config, choice.verified, choice.source) == ({"TILE": 1}, True, AXPY_SOURCE)
    assert choice.requires == ("n >= TILE",)


def test_a_capture_of_a_product_poses_the_same_product():
    capture, (a, b) = captured("gemm"), program.matrices()
    values, changed = capture.arguments()
    assert [(each.tolist(), each.strides) for each in values[:2]] == [(a.tolist(), a.strides), (b.tolist(), b.strides)]
    assert changed[2].tolist() == np.maximum(a @ b, 0).tolist() == [[0, 0], [2, 0], [26, 82]]

    kernel, today = capture.header["kernel"], program.product(backend="opencl").kernel(a, b).spec()
    orders = {name: encoding.from_data(tape) for name, tape in kernel["orders"].items()}
    spec = GemmSpec(encoding.from_data(kernel["descriptor"]), values, today.device, orders)
    assert list(orders) == ["grouped", "row", "column", "z"]
    assert spec.case().key == today.case().key == capture.header["key"] == PRODUCT_KEY
    config = spec.checked_config(capture.header["config"], "the capture")
    assert (config["LOOP"], config["TILE_M"], config["TILE_N"]) == ("fma", 4, 8)
    assert not spec.plan(config, spec.arguments).plan.is_empty


def test_a_journal_keeps_its_optional_fields():
    lines = list(Cursor(SAMPLES / "journal.jsonl").read(lambda header: True))
    first, first_end, second, second_end = headers = [header for header, record in lines if not record]
    assert {(each["inputs"][:8], each["verifies"], each["waivers"][:8], each["host"]) for each in headers} == {
        ("031a70b2", True, "fd0db56c", digest("example"))
    }
    assert [(each["search"][:8], each["limits"]) for each in (first, second)] == [
        ("5c22a948", []),
        ("76e85edf", ["tile < 4"]),
    ]
    assert [(each["outcome"][:8], each["best"]) for each in (first_end, second_end)] == [
        ("b5cb06fb", {"TILE": 4}),
        ("42f2478b", {"TILE": 1}),
    ]

    records = [record for header, record in lines if record and header is second]
    assert [(r.trial.config["TILE"], r.trial.status, r.proposal, r.is_copy, r.breaks_limit) for r in records] == [
        (1, "ok", 1, True, False),
        (4, "ok", 2, True, True),
        (5, "wrong", 3, True, False),
        (1, "ok", 1, False, False),
        (1, "ok", 1, False, False),
    ]
    probes = ("repeated runs", "poisoned shared memory", "unmapped pages", "small outputs", "poisoned outputs")
    probes += ("marked edges", "other data", "disturbed threads")
    assert records[-1].trial.exam == Exam(probes, 438, {}, controls=1, voters="4e8fb69e5b89340521baf246321e8341")
    assert (records[-1].trial.time, records[-1].build[:8]) == (1.51785e-05, "515a9c46")


@pytest.mark.parametrize(("limits", "tile"), [((), 4), ("TILE < 4", 1)])
def test_a_journal_is_replayed(limits, tile):
    result = ks.replay(SAMPLES / "journal.jsonl", objective="time", limits=limits)
    assert (result.best.config, len(result.trials)) == ({"TILE": tile}, 3)


def test_a_tuned_file_is_read_and_written_back_whole(tmp_path):
    file = read_table(SAMPLES / "tuned.json")
    *axpy, product = file.choices
    assert [(each.case.key, each.config, each.time) for each in axpy] == [
        ({"n // 64": 1}, {"TILE": 4}, 8e-08),
        ({"n // 64": 1}, {"TILE": 1}, 1.518e-05),
    ]
    for each in axpy:
        assert (each.source, each.requires) == (AXPY_SOURCE, ("n >= TILE",))
        assert each.waivers == {"rtol": 0.001, "as_given": ["x"]}
    assert (product.case.key, product.source, product.waivers) == (PRODUCT_KEY, "gemm-1+58b4b2f4ef28", {"rtol": 1e-4})
    assert [(each.config, each.verified, each.failure[:14]) for each in file.checks] == [
        ({"TILE": 1}, True, ""),
        ({"TILE": 4}, True, "y[66]: got 1.0"),
        ({"TILE": 4}, True, ""),
        (product.config, False, ""),
    ]
    update_table(tmp_path / "t.json", lambda empty: empty.updated(file))
    assert (tmp_path / "t.json").read_text() == (SAMPLES / "tuned.json").read_text()


def test_a_tuned_file_chooses_with_no_tuning_and_no_new_check(tmp_path, monkeypatch):
    """Choices and checks hold for one architecture, so the copy names this machine's."""
    monkeypatch.delattr(tune, "examine")
    fast = program.autotuned(copy_of("tuned.json", tmp_path, {"x86_64": platform.machine()}), on_miss="error")
    for n, tile in [(64, 4), (67, 1)]:
        y, x, a, _ = args = program.arguments(n)
        fast(*args)
        assert (fast.config_for(*args), y.tolist()) == ({"TILE": tile}, (1 + a * x).tolist())


@pytest.mark.system
def test_a_products_choice_outlives_its_generator_and_is_checked_once(tmp_path):
    """The copy names this machine's OpenCL device."""
    (a, b), here = program.matrices(), find_device("opencl", None).architecture
    path = copy_of("tuned.json", tmp_path, {"AuthenticAMD cpu": here})
    stored, checks = choices_in(path)[-1].config, len(read_table(path).checks)
    assert [stored[name] for name in ("LOOP", "TILE_M", "TILE_N", "TILE_K", "STAGES")] == ["dot", 2, 4, 4, 2]
    for _ in range(2):
        spec = program.product(backend="opencl").kernel(a, b).spec()
        assert call_for(spec.descriptor, CallOptions("opencl", False, (), path)).config_for(spec) == stored
        assert len(read_table(path).checks) == checks + 1


def test_a_model_chooses_as_it_did_and_knows_its_kernels(tmp_path):
    model = read_model(SAMPLES / "model.json")
    assert model.subject.sources == {"plain": "49fd73ff4f8d+ef57a25eb9c9", "tiled": AXPY_SOURCE}
    assert model.subject.checks == {"rtol": 0.001, "as_given": [1]}
    assert [str(model.options[model.first([n])]) for n in (8, 128, 129, 2048)] == ["plain"] * 2 + ["tiled(TILE=1)"] * 2
    program.variants().load(SAMPLES / "model.json")  # a warning of an edit would be an error
    with pytest.warns(ks.KernsmithWarning, match="tiled was edited"):
        program.variants().load(copy_of("model.json", tmp_path, {"b13f0d989d42": "0" * 12}))
