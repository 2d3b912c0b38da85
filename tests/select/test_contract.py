"""What holds for everything that chooses a configuration. The files are written by hand, so nothing is tuned."""

import importlib
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import fake_cuda
import kit
import numpy as np
import pytest
from tuned_files import add_choices

import kernsmith as ks
from kernsmith import ops
from kernsmith.backends import find_device
from kernsmith.ops.calling.call import forget_calls
from kernsmith.select.choice import Choice, TuningCase
from kernsmith.select.selector import Selector
from kernsmith.triton.function import TritonFunction
from kernsmith.triton.kernel import TritonSpec
from kernsmith.tuning import tune as tune_module

pytestmark = pytest.mark.usefixtures("every_check_passes")
N = 10
A = np.arange(64, dtype=np.float32).reshape(8, 8)
WRITES_P = "void axpy(float *y, const float *x, float a, int n) { for (int i = 0; i < n; ++i) y[i] = P; }\n"


class StartedTuning(Exception):
    pass


@pytest.fixture(autouse=True)
def _tuning_raises(monkeypatch):
    def tune(kernel, args, **options):
        raise StartedTuning

    importlib.import_module("kernsmith.select.variants.kernels")  # which would keep the stand-in for all later tests
    monkeypatch.setattr(tune_module, "tune", tune)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuned.json"


def axpy_case(backend, n=N):
    here = find_device(backend, None)
    return TuningCase("axpy", backend, {}, here.name, here.architecture, ("float32", "float32", None, None), {"n": n})


class Chooser:
    """A call, and four configurations for it. `run` makes the call, and returns the configuration that ran.

    `tuned` is valid and no default. `fallback` is what serves in its place when nothing may be tuned. `removed` is
    not in the space, and `unsuited` is, but not for these arguments.
    """

    def write(self, path, config, source=None, **changes):
        """A choice for the call's key, and `fallback` for another."""
        other = replace(
            self.case, key={name: 2 * v if type(v) is int else v + "?" for name, v in self.case.key.items()}
        )
        exact = Choice(replace(self.case, **changes), config, 1e-6, True, source or self.source)
        add_choices(path, [exact, Choice(other, self.fallback, 1e-6, True, self.source)])


class AutotunedChooser(Chooser):
    def __init__(self, monkeypatch):
        self.kernel = kit.from_source("c", WRITES_P, ks.Space(P=[1, 2, 3, 5]).where("P < 5"), requires="n % P == 0")
        self.tuned, self.fallback, self.removed, self.unsuited = {"P": 2}, {"P": 1}, {"P": 5}, {"P": 3}
        self.case, self.source = axpy_case("c"), str(self.kernel.spec().fingerprint(self.tuned))

    def run(self, path, may_tune):
        return {"P": kit.launched(ks.autotuned(self.kernel, "n", path, "tune" if may_tune else "nearest"), N)}


class VariantsChooser(AutotunedChooser):
    def write(self, path, config):
        """A model that ranks `fallback` second."""
        options = [{"variant": "axpy", "config": each} for each in (config, self.fallback)]
        model = {"format": "kernsmith-model", "version": 1, "name": "axpy", "variants": ["axpy"], "default": "axpy"}
        model |= {"features": [], "kept": [], "ranges": [], "options": options, "fallback": [1, 0], "vetoes": []}
        path.write_text(json.dumps(model | {"kind": "tree", "trees": [[999, 500]]}))

    def run(self, path, may_tune):
        return {"P": kit.launched(ks.Variants("axpy").add("axpy", self.kernel).load(path), N)}


class OpChooser(Chooser):
    """Every schedule gives the same result, so the selector is asked which one it was."""

    def __init__(self, monkeypatch, kernel):
        self.case, self.source = kernel.spec().case(), kernel.spec().revision
        self.fallback, self._selected, select = kernel.default, [], Selector.select
        monkeypatch.setattr(
            Selector, "select", lambda *args: self._selected.append(select(*args)) or self._selected[-1]
        )

    def run(self, path, may_tune):
        forget_calls()
        self.call(backend="opencl", tuned=path, tune=may_tune)
        return self._selected[-1].config


class GemmChooser(OpChooser):
    def __init__(self, monkeypatch):
        super().__init__(monkeypatch, ops.Gemm(backend="opencl").kernel(A, A))
        self.tuned, self.removed = self.fallback | {"ORDER": "column"}, self.fallback | {"ORDER": "spiral"}
        self.unsuited = self.fallback | {"LOOP": "mma"}

    def call(self, **options):
        np.testing.assert_array_equal(ops.matmul(A, A, **options), A.astype(np.float64) @ A)


class CopyChooser(OpChooser):
    def __init__(self, monkeypatch):
        super().__init__(monkeypatch, ops.copy.kernel(A, backend="opencl"))
        self.tuned, self.removed = {"THREADS": 128, "VECTORS": 1}, {"THREADS": 96, "VECTORS": 1}
        self.unsuited = ops.copy.kernel(A.T, backend="opencl").default

    def call(self, **options):
        np.testing.assert_array_equal(ops.copy(A, **options), A)


class TritonChooser(Chooser):
    def __init__(self, monkeypatch):
        self._triton = triton = pytest.importorskip("triton")
        tl = triton.language

        @triton.jit
        def axpy(y, x, a, n, P: tl.constexpr):
            tl.store(y + tl.program_id(0), P)

        self._function = axpy
        self.tuned, self.fallback, self.removed, self.unsuited = (
            triton.Config({"P": p}).all_kwargs() for p in (2, 1, 5, 3)
        )
        self.case = replace(axpy_case("cuda"), backend="triton")
        self.source = str(TritonSpec(TritonFunction(axpy), 1, ks.Space(), {}).fingerprint({}))

    def run(self, path, may_tune):
        def dividing(configs, named, **keywords):
            return [each for each in configs if named["n"] % each.kwargs["P"] == 0]

        configs, on_miss = [self._triton.Config({"P": p}) for p in (1, 2, 3)], "tune" if may_tune else "nearest"
        tuner = ks.triton.autotune(configs, ["n"], {"early_config_prune": dividing}, tuned=path, on_miss=on_miss)
        kernel = tuner(self._function)
        kit.launched(kernel[(N,)], N)
        return kernel.best_config.all_kwargs()


TRITON = pytest.param(TritonChooser, marks=pytest.mark.gpu)
WITH_TUNED_FILES = [AutotunedChooser, GemmChooser, CopyChooser, TRITON]
on_all = pytest.mark.parametrize("chooser", [*WITH_TUNED_FILES, VariantsChooser], indirect=True)
on_tuned_files = pytest.mark.parametrize("chooser", WITH_TUNED_FILES, indirect=True)


@pytest.fixture
def chooser(request, monkeypatch):
    return request.param(monkeypatch)


@on_all
def test_an_exact_choice_is_used_and_nothing_is_tuned(chooser, path):
    chooser.write(path, chooser.tuned)
    assert chooser.run(path, may_tune=True) == chooser.run(path, may_tune=False) == chooser.tuned != chooser.fallback


@on_tuned_files
@pytest.mark.parametrize("flaw", ["another fingerprint or revision", "no longer in the space"])
def test_a_stale_choice_is_tuned_again_or_passed_over(chooser, flaw, path):
    if flaw == "no longer in the space":
        chooser.write(path, chooser.removed)
    else:
        chooser.write(path, chooser.tuned, source=chooser.source[:-1] + "x")
    assert chooser.run(path, may_tune=False) == chooser.fallback
    with pytest.raises(StartedTuning):
        chooser.run(path, may_tune=True)


@on_all
def test_a_choice_that_is_invalid_for_the_arguments_is_passed_over(chooser, path):
    chooser.write(path, chooser.unsuited)
    assert chooser.run(path, may_tune=False) == chooser.fallback


@on_tuned_files
def test_a_choice_from_the_same_architecture_serves(chooser, path):
    chooser.write(path, chooser.tuned, device="its sister")
    assert chooser.run(path, may_tune=True) == chooser.tuned


@on_tuned_files
def test_a_choice_from_another_architecture_is_tuned_again(chooser, path):
    chooser.write(path, chooser.tuned, device="abacus", architecture="beads")
    with pytest.raises(StartedTuning):
        chooser.run(path, may_tune=True)


@pytest.mark.system
def test_tritons_autotuner_keeps_the_contract_on_the_stand_in_driver(tmp_path):
    """A process keeps the driver that it first loaded, so its cases run in another."""
    pytest.importorskip("triton")
    pytest.importorskip("cuda.bindings.driver")
    environment = {name: v for name, v in fake_cuda.environment(tmp_path).items() if not name.startswith("PYTEST_")}
    options = ["-m", "gpu", "--no-skips", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'child'}"]
    command = [sys.executable, "-m", "pytest", __file__, *options]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_model_with_a_choice_that_is_no_longer_in_the_space_is_refused(path, monkeypatch):
    chooser = VariantsChooser(monkeypatch)
    chooser.write(path, chooser.removed)
    with pytest.raises(ks.FormatError, match="P=5 fails the restriction.*fit it again"):
        chooser.run(path, may_tune=False)


def test_a_released_file_stays_usable_where_a_miss_is_an_error(path):
    released = (Path(__file__).parents[1] / "fixtures" / "tuned-v1.json").read_text()
    path.write_text(released.replace("ppc64le", find_device("c", None).architecture))
    fast = ks.autotuned(kit.kernel("c", "y[i] = P;", space={"P": [1, 2, 3, 4]}), "n", path, "error")
    assert [kit.launched(fast, n) for n in (20, 1000, 100_000)] == [1, 3, 4]


def chosen(kernel, path, source):
    """What runs where a miss is an error, given a choice of P=2 with this fingerprint."""
    add_choices(path, [Choice(axpy_case(kernel.backend), {"P": 2}, 1e-6, True, source)])
    return kit.launched(ks.autotuned(kernel, "n", path, "error"), N)


def test_an_edited_geometry_function_makes_a_choice_stale_unless_its_fingerprint_is_of_version_1(path):
    def with_grid(grid):
        return kit.kernel("opencl", "y[i] = P;", space={"P": [1, 2]}, grid=grid)

    before = with_grid(lambda p: p["n"])
    edited = with_grid(lambda p: p["n"] + 1)
    source = str(before.spec().fingerprint({"P": 2}))
    assert chosen(before, path, source) == 2
    with pytest.raises(ks.TuningError, match="the kernel was edited"):
        chosen(edited, path, source)
    released = "f0ec95430f23"  # version 1 does not cover functions
    assert chosen(before, path, released) == chosen(edited, path, released) == 2


def test_a_latin_1_sources_choice_of_version_1_still_holds(path, tmp_path):
    def with_comment(comment):
        (tmp_path / "axpy.c").write_bytes(f"// {comment}\n{WRITES_P}".encode("latin-1"))
        return ks.Kernel(tmp_path / "axpy.c", "axpy", backend="c", space={"P": [1, 2]})

    released = "9d0f8a03a665"
    assert chosen(with_comment("Größe, µs"), path, released) == 2
    with pytest.raises(ks.TuningError, match="the kernel was edited"):
        chosen(with_comment("Grüße, µs"), path, released)
