"""What the benchmarks do that needs no GPU."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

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
