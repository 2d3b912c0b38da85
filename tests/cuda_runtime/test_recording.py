"""KERNSMITH_CAPTURE with streams, graphs and Triton."""

import numpy as np
import pytest

import kernsmith as ks
from kernsmith.kernel.capturing.file import read_capture


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNSMITH_CAPTURE", str(tmp_path / "caps"))
    return tmp_path / "caps"


def test_a_launch_into_a_graph_is_passed_over_and_only_the_recorded_one_waits(gpu, library, axpy, directory):
    y, x, launcher = library.ones(8), library.ones(8), axpy.using()
    with library.on_new_stream() as stream:
        with gpu.capturing(stream) as graph:
            launcher(y, x, 2.0, 8)
        assert len(graph.calls) == 1
        assert not directory.exists()
        launcher(y, x, 3.0, 8)
        with gpu.recording() as calls:
            launcher(y, x, 3.0, 8)
    assert len(calls) == 1
    (before, _, a, _), changed = read_capture(*directory.iterdir()).arguments()
    assert (set(before), a, set(changed[0])) == ({1}, 3.0, {4})


@pytest.mark.system
def test_an_autotuned_triton_function_is_recorded_and_gets_its_winner(gpu, torch, directory, monkeypatch):
    triton = pytest.importorskip("triton")
    tl = triton.language
    from kernsmith.capture.tuning import CaptureSettings, tune_captures
    from kernsmith.tuning.devices import Devices, LocalMachine

    @triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})
    @triton.jit
    def axpy(y, x, a, n, BLOCK: tl.constexpr, EVEN: tl.constexpr, TYPE: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(y + i, tl.load(y + i, i < n) + a * tl.load(x + i, i < n).to(TYPE), EVEN | (i < n))

    def call(**options):
        configs = [triton.Config({"BLOCK": block}, num_warps=2) for block in (128, 512)]
        kernel = ks.triton.autotune(configs, ["n"], quiet=True, **options)(axpy)
        y, x = (torch.arange(384.0).to("cuda") for _ in range(2))
        kernel[lambda meta: (triton.cdiv(384, meta["BLOCK"]),)](y, x, 2.0, 384, TYPE=tl.float32)
        return kernel.best_config.kwargs["BLOCK"]

    call(budget=1, cache_results=False)
    monkeypatch.delenv("KERNSMITH_CAPTURE")
    (path,) = directory.iterdir()
    np.testing.assert_array_equal(read_capture(path).arguments()[1][0], 3 * np.arange(384))
    settings = CaptureSettings(directory / "tuned.json", Devices(LocalMachine((0,))), {"quiet": True})
    (outcome,) = tune_captures([path], settings)
    assert outcome.error is None
    assert [trial.status for trial in outcome.result.trials] == ["ok", "ok"]
    assert call(tuned=directory / "tuned.json", on_miss="error") == outcome.chosen.config["BLOCK"]
