"""`kernsmith tune DIR`, on what Python programs have captured."""

import json
from pathlib import Path

import kit
import numpy as np
import pytest

import kernsmith as ks

#: Where WRONG is set it is wrong, and far faster.
BODY = "for (volatile int j = 0; j < 300 * !WRONG; ++j); y[i] += a * x[i] + WRONG;"


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """Makes calls under KERNSMITH_CAPTURE, and gives the captures."""

    def run(launcher, *calls):
        with monkeypatch.context() as patch:
            patch.setenv("KERNSMITH_CAPTURE", str(tmp_path / "caps"))
            for args in calls or [kit.axpy_data()[0]]:
                launcher(*args)
        return sorted((tmp_path / "caps").iterdir())

    return run


def chosen(kernel, args=None, **options):
    fast = ks.autotuned(kernel, tuned="caps/tuned.json", on_miss="error", **options)
    return fast.config_for(*args or kit.axpy_data()[0])


@pytest.mark.system
def test_captures_are_tuned_against_their_outputs_and_the_program_gets_the_winners(cli, capture):
    kernel = kit.kernel("c", BODY, space={"WRONG": [0, 1]})
    inputs = [kit.axpy_data(n)[0] for n in (64, 1000)]
    capture(ks.autotuned(kernel, key="n", budget=1, strategy="exhaustive", quiet=True), *inputs)
    done = cli("tune", "caps", "--json")
    found = sorted(done.json()["captures"], key=lambda each: each["key"]["n"])
    assert [(each["key"], each["config"]) for each in found] == [({"n": n}, {"WRONG": 0}) for n in (64, 1000)]
    assert all(each["captured_time"] > 0 for each in found)
    assert "[2/2] axpy at n=" in done.err
    assert [chosen(kernel, args, key="n") for args in inputs] == [{"WRONG": 0}] * 2
    assert "1 × wrong" in Path("caps/report.html").read_text()
    assert cli("tune", "caps", "--budget-s", 600).err.count("2 of them from the store") == 2


@pytest.mark.system
def test_a_kernel_that_is_made_of_python_functions_and_files_is_tuned_without_them(cli, capture, tmp_path):
    (header := tmp_path / "scale.h").write_text("#define SCALED(v) (a * (v))\n")
    kernel = ks.Kernel(
        lambda p: kit.source("opencl", "y[i] += SCALED(x[i]) * ONE;", preamble=f'#include "scale.h"\n// {p["B"]}\n'),
        "axpy",
        backend="opencl",
        space=ks.Space(B=[8, 10, 16, 20]).where(lambda B: B != 8),
        block="B",
        grid=lambda p: p["n"] // p["B"],
        options=lambda p: ["-DONE=1"],
        requires=lambda n, B: n % B == 0,
    )
    capture(kernel.using(B=10))
    header.rename("elsewhere")
    done = cli("tune", "caps", "--devices", "all")
    Path("elsewhere").rename(header)
    assert done.status == 0, done.err
    assert "2 of 2 configurations" in done.err
    assert chosen(kernel)["B"] in (10, 20)
    assert json.loads(Path("caps/tuned.json").read_text())["choices"][0]["requires"] == ["..."]


def test_one_capture_may_be_named_in_place_of_its_directory(cli, capture):
    fast = ks.autotuned(kit.kernel("c"), key="n", quiet=True)
    first, _ = capture(fast, *(kit.axpy_data(n)[0] for n in (8, 16)))
    done = cli("tune", first, "--json").json()
    assert ([each["file"] for each in done["captures"]], done["tuned"]) == (
        [str(first)],
        str(first.parent / "tuned.json"),
    )


def test_the_programs_own_waivers_hold(cli, capture):
    kernel = kit.kernel("c", "y[i] += x[i]; t[i] = T;", "float *y, const float *x, int *t, int n", space={"T": [1, 2]})
    y, x, _, n = kit.axpy_data()[0]
    capture(ks.autotuned(kernel, scratch="t", budget=1, quiet=True), [y, x, np.zeros(n, np.int32), n])
    assert "wrong" not in cli("tune", "caps").err
    assert "no captured kernel has an array u" in cli("tune", "caps", "--scratch", "u").err


@pytest.mark.system
def test_a_fused_product_is_tuned_for_its_own_tuned_file(cli, capture):
    a, b = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32)
    options = {"epilogue": lambda acc: ks.ops.relu(acc) * 0.75, "backend": "opencl"}
    capture(lambda *args: ks.ops.matmul(*args, **options), (a, b))
    assert cli("tune", "caps", "--budget", 1).status == 0
    before = Path("caps/tuned.json").read_text()
    product = ks.ops.matmul(a, b, tune=True, tuned="caps/tuned.json", **options)
    assert Path("caps/tuned.json").read_text() == before
    np.testing.assert_allclose(product, np.maximum(a.astype(np.float64) @ b, 0) * 0.75, atol=1e-5)


def test_captures_that_cannot_be_read_or_tuned_are_named_and_the_others_are_tuned(cli, capture):
    (path,) = capture((kernel := kit.kernel("c")).using())
    whole = path.read_bytes()
    Path("caps/cut.capture").write_bytes(whole[:-9])
    Path("caps/newer.capture").write_bytes(whole.replace(b'"version": 1', b'"version": 2'))
    capture(kit.kernel("c", "static int calls; y[i] = ++calls * (long)y;").using())
    done = cli("tune", "caps", "-q")
    assert done.status == 1
    assert "caps/cut.capture is cut short" in done.err
    assert "caps/newer.capture is a capture of version 2" in done.err
    assert done.err.count("kernsmith: caps/") == 3
    assert chosen(kernel) == {}
    assert "cut.capture" in Path("caps/report.html").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--replay", "run.json"], "--replay means nothing with captures"),
        (["--tuned", "notes.txt"], "notes.txt is not a tuned file"),
        (["--report", "notes.txt"], "notes.txt is not a run's report"),
        (["--budget-s", "-1"], "--budget-s"),
        (["--strategy", "best"], "no strategy"),
    ],
)
def test_a_mistaken_option_is_refused(cli, capture, options, message):
    capture(kit.kernel("c").using())
    Path("notes.txt").write_text("mine")
    done = cli("tune", "caps", *options)
    assert (done.status, Path("notes.txt").read_text()) == (1, "mine")
    assert message in done.err


def test_a_directory_with_no_captures_says_how_to_make_some(cli):
    assert "run the program with KERNSMITH_CAPTURE=." in cli("tune", ".").err
