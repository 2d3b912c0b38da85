"""What the benchmarks do that needs no GPU."""

import importlib.util
import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

import pytest
from products import gpu
from recorded import write_cache

from kernsmith.ops.gemm.correction import Correction, shipped_correction
from kernsmith.ops.gemm.costs import costs_of, shipped_costs
from kernsmith.ops.gemm.schedule import IDLE

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


def test_saved_gemm_results_make_a_chart_and_show_a_regression(tmp_path):
    saved, worse = BENCHMARKS / "results" / "gemm.json", tmp_path / "worse.json"
    results = json.loads(saved.read_bytes())
    results["rows"][0]["device"]["speedups"]["cuBLAS"] *= 0.9
    worse.write_text(json.dumps(results))

    def against_saved(now, *options):
        command = [sys.executable, BENCHMARKS / "gemm_results.py", now, "--against", saved, *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert against_saved(saved, "--chart", tmp_path / "chart.svg").returncode == 0
    assert len(ElementTree.parse(tmp_path / "chart.svg").getroot()) > len(results["rows"])
    done = against_saved(worse)
    assert (done.returncode, done.stdout.count("REGRESSION")) == (1, 1)


@pytest.mark.system
def test_a_further_peer_is_raced_only_if_it_can_be_imported_and_is_right(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(BENCHMARKS)
    specialists, works = map(importlib.import_module, ("gemm_specialists", "gemm_works"))
    work = works.Work("doubling", 4, lambda: [torch.ones(4)], abs, {"first": lambda x: 2 * x}, abs, 1e-3)

    def with_peer(module, factor):
        return specialists._with_peer("further", module, lambda _, x: (lambda x: factor * x, factor * x), work)

    assert with_peer("no_such_library", 2) is work
    raced = with_peer("math", 2)
    assert list(raced.peers) == ["first", "further"]
    assert raced.peers["further"](*raced.inputs()).tolist() == [2] * 4
    with pytest.raises(SystemExit, match="further differs"):
        with_peer("math", 3).inputs()


def test_the_front_benchmark_scores_both_searches_and_draws_the_front(tmp_path):
    grid = [{"x": x, "y": y, "time": x * (1 + abs(y - 9)), "error": 10.0**-x} for x in range(1, 7) for y in range(40)]
    recording, chart = write_cache(tmp_path / "cache.json", grid, "xy", kernel_name="sum<a & b>"), tmp_path / "f.svg"
    options = ["--objectives", "time", "error", "--limit", "error < 0.05", "--share", "0.3", "--seeds", "2"]
    command = [sys.executable, BENCHMARKS / "front.py", recording, *options, "--chart", chart, "--zoom", "3.25"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    shares = dict(re.findall(r"(\w+), log scale +([\d.]+)", printed))
    assert float(shares["random"]) < 0.9 < 0.99 < float(shares["model"]) <= 1
    svg = ElementTree.parse(chart).getroot()
    assert len(svg.find("*[@id='front']")) == 5
    beyond = sum(each["time"] > 3.25 * 6 or each["error"] > 3.25 * 0.01 for each in grid)
    assert {"5 on the front, of 240 measured", f"{beyond} lie beyond the edges"} <= set(svg.itertext())
    assert {"time (ms, log scale)", "error (log scale)", "sum<a & b> on an unnamed device"} <= set(svg.itertext())


@pytest.mark.system
def test_the_search_is_compared_with_kernel_tuners_on_a_synthetic_space_and_on_a_recording(tmp_path):
    if not importlib.util.find_spec("kernel_tuner"):
        pytest.skip("needs Kernel Tuner")
    grid = [{"x": x, "y": y, "time": 1 + abs(x - 3) + abs(y - 9)} for x in range(6) for y in range(30)]
    options = ["--draws", "1", "--seeds", "2", "--peers", "random_sample"]
    command = [sys.executable, BENCHMARKS / "search_compare.py", "triton", write_cache(tmp_path / "c.json", grid, "xy")]
    printed = subprocess.run([*command, *options], capture_output=True, text=True, check=True).stdout
    (ours, ours_whole), (theirs, theirs_whole) = (
        [float(score) for score in re.findall(rf"{name}  .* ([\d.]+) ± [\d.]+$", printed, re.MULTILINE)]
        for name in ("kernsmith", "random_sample")
    )
    assert 0.5 < theirs < ours <= 1
    assert ours_whole == theirs_whole == 1  # 200 trials cover the recording


@pytest.fixture
def fitting(monkeypatch):
    """The script that fits the cost model, and the module that draws its products."""
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(BENCHMARKS)
    return map(importlib.import_module, ("gemm_costs", "gemm_samples"))


@pytest.mark.system
def test_the_cost_model_is_refitted_to_the_timings_of_a_device_that_differs(tmp_path, fitting):
    """Its products are slower, which a constant can say; and so are tiles of 64 rows, which none can."""
    (script, samples), timings = fitting, tmp_path / "timings.jsonl.gz"
    shipped, device, lines = shipped_costs(), gpu("sm_90"), []
    true = shipped._replace(wgmma=shipped.wgmma._replace(product=2 * shipped.wgmma.product))
    for product in (samples.drawn(family, number) for family in ("square", "linear") for number in range(16)):
        schedules = [each for each in samples.candidates(product, device, 24) if each.loop == "wgmma"]
        configs = [[*each.config.values()] for each in schedules]
        line = product | {"device": asdict(device), "parameters": [*IDLE.config], "trials": [(c, 1) for c in configs]}
        seconds = script.timed(line).estimator.cycles(true) / 1.7e9 * [1 + (s.tile_m == 64) / 5 for s in schedules]
        lines.append(line | {"trials": [*zip(configs, seconds, strict=True)]})
    script.write_timings(timings, lines)
    script.fit(timings, tmp_path / "costs.json")
    found, products = costs_of(json.loads((tmp_path / "costs.json").read_text())), [*map(script.timed, lines)]
    assert found.wgmma.product > 1.5 * shipped.wgmma.product
    assert found.dot == shipped.dot
    correction = Correction.load(tmp_path / "correction.npz")
    assert correction.architecture == "sm_90"
    assert script.shares(products, found, correction).mean() > max(script.shares(products, found).mean(), 0.99)


@pytest.mark.system
def test_the_constants_alone_explain_timings_that_follow_the_formulas(fitting):
    (script, samples), shipped, device, products = fitting, shipped_costs(), gpu("sm_90"), []
    true = shipped._replace(wgmma=shipped.wgmma._replace(product=2 * shipped.wgmma.product))
    for product in (samples.drawn(family, number) for family in ("square", "linear") for number in range(4)):
        schedules = [each for each in samples.candidates(product, device, 24) if each.loop == "wgmma"]
        estimator = script.Estimator(samples.spec_for(product, device).problem, device, schedules)
        products.append(script.Timed(estimator, estimator.cycles(true) / 1.7e9))
    assert script.errors(products, script.fitted(products)).std() < script.errors(products, shipped).std() / 5


@pytest.mark.system
def test_the_shipped_cost_model_suits_the_recorded_timings(fitting):
    """It fails if the formulas or the correction's features are changed and not refitted."""
    script, _ = fitting
    products = [*map(script.timed, script.read_timings(BENCHMARKS / "results" / "gemm_timings.jsonl.gz")[::5])]
    assert script.shares(products, shipped_costs()).mean() > 0.93
    assert script.shares(products, shipped_costs(), shipped_correction()).mean() > 0.98
