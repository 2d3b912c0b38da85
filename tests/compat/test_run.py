"""`kernsmith run`, and `install`."""

import subprocess
import sys

import pytest

from kernsmith.compat import kernel_tuner as ours


def run(place, text, *arguments):
    (place / "my script.py").write_text(text)
    command = [sys.executable, "-m", "kernsmith", "run", place / "my script.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.system
@pytest.mark.compiler("c++")
def test_a_script_has_its_arguments_neighbours_and_exit_code(tmp_path):
    (tmp_path / "watch.py").write_text(
        "from kernel_tuner.observers import BenchmarkObserver\n"
        "class Own(BenchmarkObserver):\n    def get_results(self): return {'own': 7}"
    )
    script = """
import sys, kernel_tuner, watch
results, _ = kernel_tuner.tune_kernel("k", "float k() { return 1; }", 1, [], {}, observers=[watch.Own()], quiet=True)
print(__name__, sys.argv[1:])
sys.exit(results[0]["own"])"""
    done = run(tmp_path, script, "--help", "-x")
    assert (done.returncode, done.stdout) == (7, "__main__ ['--help', '-x']\n"), done.stderr


def test_a_mistake_points_at_the_scripts_line(tmp_path):
    done = run(tmp_path, "import kernel_tuner\nkernel_tuner.tune_kernel('k', 'absent.cu', 1, [], {})")
    assert done.returncode == 1
    assert 'my script.py", line 2' in done.stderr
    assert done.stderr.count('File "') == 1
    assert "cannot read the kernel's source absent.cu" in done.stderr


def test_install_gives_the_same_modules(as_kernel_tuner):
    import kernel_tuner
    from kernel_tuner.util import InvalidConfig

    assert (kernel_tuner, InvalidConfig) == (ours, ours.util.InvalidConfig)
    with pytest.raises(ModuleNotFoundError, match="kernel_tuner.hyper is not among"):
        import kernel_tuner.hyper
