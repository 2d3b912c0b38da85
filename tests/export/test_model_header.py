"""Exported models and the C++ interface, compiled and run."""

import math
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from workloads import SPMV, matrices, sample

from kernsmith.export.model_header import interface_text
from kernsmith.select.models.learn import LEARNERS, fit, learn
from kernsmith.select.models.model import Veto
from kernsmith.select.models.model_file import header_text, read_model
from kernsmith.select.models.samples import Option, VariantSet, read_samples
from kernsmith.select.models.training_set import TrainingSet

pytestmark = pytest.mark.compiler("c++")

ROOT = Path(__file__).parents[2]
STRICT = ["-std=c++17", "-Wall", "-Wextra", "-pedantic", "-Werror"]
INCOMPARABLE = (
    "is or holds a pointer or a type with no ==, so a wrong variant would pass; define ==, or set recorder.same"
)
RANKINGS = """
#include <cstdio>
template <class Model> void rank(const double *values) {
  std::printf("%d", Model::first(values));
  for (int option : Model::ranked(values)) std::printf(" %d", option);
  std::printf("\\n");
}
int main() {
  for (double values[9]; std::fread(values, sizeof values, 1, stdin);) { CALLS }
  for (const auto &each : kernsmith::_0_int_model::parameters)
    std::printf("%s %s %g|", each.name, each.text, each.number);
}
"""


def run(directory, source, data=b""):
    (directory / "main.cpp").write_text(source)
    subprocess.run(["c++", *STRICT, "main.cpp"], cwd=directory, check=True)
    return subprocess.run(["./a.out"], cwd=directory, input=data, stdout=subprocess.PIPE, check=True).stdout.decode()


@pytest.mark.system
def test_every_kind_ranks_as_python_does_and_names_stay_text(tmp_path):
    data = TrainingSet.of(SPMV.features, matrices(60, seed=0)).pruned()
    models = {learner.kind: fit(SPMV, learner, data, 0) for learner in LEARNERS}
    text = 'a"b\\ */ ??/ é $x'
    odd = Option(text, {text: text, "TILE": (2, 4), "ON": True, "LIMIT": -math.inf})
    bare, _ = learn(VariantSet("0 int", (text,), (), text), [sample({}, {odd: 1.0})])
    small = tuple(
        (low, math.sqrt(low * high) if index == 0 else high) for index, (low, high) in enumerate(models["svm"].ranges)
    )
    vetoed = replace(models["svm"], vetoes=(Veto(0, small), Veto(2, small)))
    named = {f"m{index}": model for index, model in enumerate([*models.values(), vetoed])}

    rng = np.random.default_rng(0)
    inputs = np.array([list(each.features.values()) for each in matrices(300, seed=5)] * 10)
    inputs[300:] *= rng.lognormal(0, 0.8, inputs[300:].shape)
    inputs[:3, 4] = math.nan, math.inf, -3
    inputs[3, models["tree"].scorer.trees[0].feature] = models["tree"].scorer.trees[0].threshold
    headers = [header_text(model, name) for name, model in named.items()] + [header_text(bare)] * 2
    calls = "".join(f"rank<kernsmith::{name}_model>(values);" for name in [*named, "_0_int"])
    *lines, parameters = run(tmp_path, "".join(headers) + RANKINGS.replace("CALLS", calls), inputs.tobytes()).split(
        "\n"
    )

    def expected(model, values):
        first = model.first(values)
        return " ".join(map(str, [-1, *model.fallback] if first is None else [first, *model.ranked(values)]))

    assert lines == [expected(model, values) for values in inputs.tolist() for model in [*named.values(), bare]]
    assert 0 < sum(line.startswith("-1") for line in lines) < len(lines) / 10
    assert parameters == f"{text} {text} nan|TILE 2, 4 nan|ON True 1|LIMIT -inf -inf|"


@pytest.mark.system
def test_the_interface_obeys_constraints_and_records_a_journal(tmp_path):
    (tmp_path / "kernsmith.hpp").write_text(interface_text())
    (tmp_path / "sort.hpp").write_text(header_text(read_model(ROOT / "tests" / "fixtures" / "model-v1.json")))
    assert run(tmp_path, Path(__file__).with_name("interface.cpp").read_text()).splitlines() == [
        "no model: merge",
        "default forbidden: radix 4",
        "model: radix 8",
        "first forbidden: merge",
        "far: merge",
        "all forbidden: sort: the constraints allow no variant that works on this input",
        "mismatch: the model no longer matches sort: feature n was removed; feature size was added; fit it again",
        "late: sort: add feature bits before attaching the model",
        "free: sort: the cost of merge is 0, not a finite number above 0",
        "no copy: pointer: argument 0 points at data that the variants could change; "
        "point at const data, pass a container or a span, or set recorder.copy",
        f"no same: pointer: argument 0 {INCOMPARABLE}",
        f"no ==: opaque: the result {INCOMPARABLE}",
        "keys: 1 1",
    ]

    recorded = {subject.name: samples for subject, samples in read_samples(tmp_path / "runs").items()}
    [timed], [costed] = recorded['a "set"\néÿ'], recorded["sort"]
    broken = Option("broken", {"RATE": 0.5, "MODE": "a\\b"})
    statuses = {Option("plain"): "ok", Option("close"): "ok", Option("lazy"): "wrong", broken: "crash"}
    assert {option: trial.status for option, trial in timed.trials.items()} == statuses
    assert (timed.label, timed.features, timed.trials[broken].reason) == ("ones", {"n": 2000.5}, 'out of "luck"')
    assert 0 < timed.feature_s["n"] < timed.best < 0.01
    costs = {str(option): trial.time for option, trial in costed.trials.items()}
    assert costs == {"merge": 20005, "radix(BITS=4)": 20005, "insertion": None}
    for [viewed] in (recorded["span"], recorded["pointer"]):
        assert [trial.status for trial in viewed.trials.values()] == ["ok", "ok", "wrong"]


@pytest.mark.system
def test_the_example_does_the_whole_loop_and_chooses_as_python_does(tmp_path):
    example = shutil.copytree(ROOT / "examples" / "variants_cpp", tmp_path / "example", ignore=lambda *_: ["build"])
    command = ["make", f"KERNSMITH={sys.executable} -m kernsmith", f"CXXFLAGS={' '.join(STRICT)}"]
    output = subprocess.check_output(command, cwd=example, text=True)
    assert "Best single" in output

    model = read_model(example / "build" / "sort.json")
    choices = re.findall(r"n=(\d+) disorder=(\S+): (\S+)", output)
    assert len(choices) == 10
    for n, disorder, choice in choices:
        features = {"n": int(n), "disorder": float(disorder)}
        order = model.ranked([features[name] for name in model.features]) or model.fallback
        options = (model.options[index] for index in order)
        assert choice == str(next(option for option in options if option.variant != "insertion" or int(n) <= 2000))
