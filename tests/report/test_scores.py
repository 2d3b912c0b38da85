import numpy as np
import pytest
from recorded import write_times

import kernsmith as ks
from kernsmith.report.scores import Comparison, overall, score_curves


def test_a_score_is_the_optimum_over_the_best_so_far_with_failures_counted(tmp_path):
    path = write_times(tmp_path / "a.json", [None, 4, 8, None, 2, 1])
    assert score_curves(path, "exhaustive", budget=5, seeds=[0]).tolist() == [[0, 0.25, 0.25, 0.25, 0.5]]
    assert score_curves(path, "exhaustive", budget=1, seeds=[0, 1]).tolist() == [[0], [0]]
    assert score_curves(path, "random", budget=10**9, seeds=range(3))[:, 5:].tolist() == [[1]] * 3


def test_a_search_that_ends_early_keeps_its_score(tmp_path):
    class Stubborn:
        def __init__(self, search):
            pass

        def ask(self):
            return {"x": 0}

        def tell(self, config, cost):
            pass

    path = write_times(tmp_path / "a.json", [2, 1, 1])
    assert score_curves(path, Stubborn, budget=3, seeds=[0]).tolist() == [[0.5] * 3]


def test_without_an_optimum_there_is_no_score(tmp_path):
    with pytest.raises(ks.UsageError, match="no optimum"):
        score_curves(write_times(tmp_path / "a.json", [None]), "random", budget=1, seeds=[0])


def test_the_table_has_means_and_standard_errors_over_seeds():
    long = Comparison("long", {"s": np.array([[0.2, 0.4], [0.4, 1.0]])})
    short = Comparison("short", {"s": np.array([[1.0], [1.0]])})
    assert long.table([1, 9]) == [["strategy", "1 trial", "9 trials"], ["s", "0.300 ± 0.100", "0.700 ± 0.300"]]
    assert overall([long, short]).table([2])[1] == ["s", "0.850 ± 0.150"]
    assert Comparison("one", {"s": np.array([[0.5]])}).table([1])[1] == ["s", "0.500"]
