import subprocess

import kit
import numpy as np
import pytest

import kernsmith as ks
from kernsmith.backends import survey

pytestmark = pytest.mark.compiler("fortran")


def axpy(body="y = y + a * x", space=None, **options):
    return kit.from_source("fortran", kit.fortran(body), space, **options)


@pytest.mark.system
def test_every_fault_is_one_trials_own_and_the_rest_are_measured():
    body = """y = y + a * x
    #if P == 1
      nonsense
    #endif
      if (P == 2) stop
      if (P == 3) error stop 'diverged'
      if (P == 4) y(7) = 0
      if (P == 5) y(n + 1) = 0
      if (P == 6) call sleep(100)
      if (P == 7) call absent()"""
    args, expect = kit.axpy_data()
    result = kit.tune(axpy(body, {"P": range(9)}), args, expect=expect, timeout=0.5)
    trials = kit.by("P", result)
    expected = ["ok", "compile_error", "crash", "crash", "wrong", "wrong", "timeout", "compile_error", "ok"]
    assert [trials[p].status for p in range(9)] == expected
    for p, words in {1: "<axpy>:5:", 4: "y[6]", 5: "past the end of y", 7: "absent"}.items():
        assert words in trials[p].reason
    assert "diverged" in trials[3].reason + trials[3].log
    np.testing.assert_array_equal(args[0], kit.axpy_data()[0][0])


def test_a_grid_in_fortran_order_is_tuned_stored_and_launched(tmp_path):
    source = """subroutine label(grid, m, n)
      integer, intent(out) :: grid(m, n)
      do j = 1, n; do i = 1, m; grid(i, j) = 10 * i + j; end do; end do
      m = m + P  ! a later run that saw this would write far outside the grid
    end"""
    kernel = ks.Kernel(source, "label", backend="fortran", space={"P": [10**7]})
    grid, expected = np.zeros((3, 4), np.int32, order="F"), np.add.outer([10, 20, 30], [1, 2, 3, 4])
    fast = ks.autotuned(kernel, ["m"], tmp_path / "t.json", on_miss="tune", expect={"grid": expected}, quiet=True)
    for _ in range(2):
        with pytest.raises(ks.ArgumentError, match="has run, and assigned to its argument 1"):
            fast(grid, 3, 4)
        np.testing.assert_array_equal(grid, expected)


NAMES = """module first
  private :: hidden
contains
  subroutine Twin(y); y = 1; end subroutine
  subroutine hidden(y); y = 0; end subroutine
  subroutine bound(y) bind(c); y = 3; end subroutine
  subroutine labelled(y) bind(C, name="In_C"); y = 4; end subroutine
end module
module second
contains
  subroutine twin(y); y = 2; end subroutine
  real function Alone(y); y = 5; alone = 0; end function
end module
subroutine outside(y)
  y = 6
end
"""


@pytest.mark.parametrize(
    ("name", "value"),
    [("first::twin", 1), ("SECOND::twin", 2), ("bound", 3), ("labelled", 4), ("In_C", 4), ("alone", 5), ("Outside", 6)],
)
def test_a_procedure_is_found_wherever_it_is(name, value):
    ks.Kernel(NAMES, name, backend="fortran").using()(y := np.zeros(1, np.float32))
    assert y[0] == value


def test_a_private_procedure_is_said_to_be_out_of_reach():
    with pytest.raises(ks.CompileError, match="no procedure first::hidden: is it private"):
        ks.Kernel(NAMES, "hidden", backend="fortran").using()(np.zeros(1, np.float32))


def test_scalars_arrive_by_value_and_by_reference():
    source = """subroutine k(y, a, b, z, w, flag, wide, extra)
      use iso_c_binding
      real(8) :: y(7), a
      real, value :: b
      complex(8) :: z
      complex, value :: w
      logical(c_bool) :: flag
      logical :: wide
      integer(8), optional :: extra
      y = [real(8) :: a, b, aimag(z), aimag(w), merge(1, 0, flag), merge(1, 0, wide), -1]
      if (present(extra)) y(7) = extra
    end"""
    launch, y = ks.Kernel(source, "k", backend="fortran").using(), np.zeros(7)
    for a, z, extra in [(0.1, 3j, None), (0.2, 5j, 2**40), (0.3, 5j, 7)]:
        launch(y, a, 2, z, 4j, True, False, extra)
        assert y.tolist() == [a, 2, z.imag, 4, 1, 0, extra or -1]


def test_a_function_without_arguments_is_tuned():
    kernel = ks.Kernel("real function k()\n  k = P\nend", "k", backend="fortran", space={"P": [1]})
    assert kit.tune(kernel, []).best.status == "ok"


def test_typed_arguments_reach_a_procedure_that_cannot_be_read():
    source = "subroutine outer(y, a)\nreal y(2, 3)\nentry k(y, a)\ny(2, 1) = a\nend"
    launch, y = ks.Kernel(source, "k", backend="fortran").using(), np.zeros((2, 3), np.float32, order="F")
    launch(y, np.float32(3))
    assert y[1, 0] == 3
    with pytest.raises(ks.ArgumentError, match="typed NumPy scalar"):
        launch(y, 3.0)


def test_fixed_form_follows_the_suffix_and_lines_may_grow_in_either_form(tmp_path):
    lines = [
        "C     AXPY, AS IT WAS PUNCHED",
        "      SUBROUTINE AXPY(Y, X,",
        "* between the lines",
        "     &                A, N)",
        "      DIMENSION Y(N), X(N)",
        "      DO 10 I = 1, N",
        "   10 Y(I) = Y(I) + A * X(I) + LONG",
        "      END",
    ]
    path, long = tmp_path / "à la carte.f", {"LONG": "0 + " * 40 + "1"}
    path.write_text("".join(f"{line:72}AXPY{number:04}\r\n" for number, line in enumerate(lines)))
    assert kit.launched(kit.from_source("fortran", path, defines=long).using()) == 3
    assert kit.launched(axpy("y = a * x + LONG", defines=long).using()) == 3


def test_a_comment_is_nothing_to_the_preprocessor():
    assert kit.launched(axpy("y = 1 ! as in old/*.f, C:\\\n y = y + len('!/*')").using()) == 4


def test_included_files_are_in_the_key_and_in_messages(tmp_path, compiles):
    (main := tmp_path / "axpy.f90").write_text(kit.fortran("include 'body.inc'\n#include \"more.h\""))

    def launched(body, more):
        (tmp_path / "body.inc").write_text(body)
        (tmp_path / "more.h").write_text(more)
        return kit.launched(kit.from_source("fortran", main).using())

    edits = [("y = 1", ""), ("y = 2", ""), ("y = 2", "y = y + 1"), ("y = 1", "")]
    assert [launched(*edit) for edit in edits] == [1, 2, 3, 1]
    assert len(compiles) == 3
    for edit, place in {("\nnonsense", ""): "body.inc:2:", ("", "\n\nnonsense"): "more.h:3:"}.items():
        with pytest.raises(ks.CompileError) as caught:
            launched(*edit)
        assert caught.value.reason.startswith(str(tmp_path / place))


def test_modules_come_from_the_source_another_source_or_a_build_and_none_is_left_behind(tmp_path, monkeypatch):
    def constants(value):
        return f"module constants\n  real, parameter :: c = {value}\nend module\n"

    def launched(preamble="", **options):
        source = f"{preamble}subroutine axpy(y, x, a, n)\n  use constants\n  real y(n), x(n)\n  y = c\nend"
        return kit.launched(kit.from_source("fortran", source, **options).using())

    monkeypatch.chdir(tmp_path)
    for value in (1, 2):
        (tmp_path / "constants.f90").write_text(constants(value))
        subprocess.run(["gfortran", "-fsyntax-only", "constants.f90"], check=True)
        assert launched() == value
    (tmp_path / "constants.f90").write_text(constants(3))
    assert launched(options=["constants.f90"]) == 3
    assert launched(constants(4).replace("constants", "extra") + constants(4)) == 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["constants.f90", "constants.mod"]


def test_directives_turn_openmp_and_openacc_on():
    threads = "y = 0\n!$OMP parallel num_threads(NT) reduction(+:y)\ny = y + 1\n!$OMP end parallel"
    assert kit.launched(axpy(threads, {"NT": [3]}).using(NT=3)) == 3
    accelerated = "!$acc kernels\ny = 0\n!$acc end kernels\ny = _OPENACC"
    assert kit.launched(axpy(accelerated).using()) > 2000


def test_a_missing_compiler_is_found_before_the_search_and_listed(monkeypatch):
    assert survey()["fortran"][0].kind == "cpu"
    monkeypatch.setenv("FC", "no-such-fortran")
    assert "$FC" in str(survey()["fortran"])
    with pytest.raises(ks.DeviceError, match="no-such-fortran"):
        kit.tune(axpy())


def test_a_value_that_is_assigned_to_a_number_is_not_lost_in_silence():
    source = "subroutine clamp(n, most)\n if (n > most) n = most\nend"
    launcher, kept = ks.Kernel(source, "clamp", backend="fortran").using(), np.array([7], np.int32)
    launcher(3, 5)
    with pytest.raises(ks.ArgumentError, match=r"clamp has run, and assigned to its argument 0.*array of one element"):
        launcher(7, 5)
    launcher(kept, 5)
    assert kept[0] == 5
