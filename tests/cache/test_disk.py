"""The cache's directory: whatever happens to it costs a compile, and no more."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import kit
import pytest

import kernsmith as ks
from kernsmith.build import Binary, SourceFile, Sources, Unit
from kernsmith.cache import BinaryCache
from kernsmith.compat.sources import _copy


class Filler:
    """Makes 30 KB of its unit's text."""

    identity = "filler"

    def __init__(self):
        self.compiled = []

    def compile(self, unit, target):
        self.compiled.append(unit.sources.main.text)
        return Binary(unit.sources.main.text.encode() * 30_000, {})

    def build(self, letters):
        """Which of them had to be compiled."""
        self.compiled = []
        for letter in letters:
            unit = Unit(Sources(SourceFile("main", letter, "")), symbols=("k",))
            assert BinaryCache().build(self, unit, "any").image == letter.encode() * 30_000
        return "".join(self.compiled)


build = Filler().build


def entries(directory):
    return sorted(directory.glob("v1/??/*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: b[:-1] + b"x", lambda b: bytes(len(b))]
)
def test_a_damaged_entry_is_rebuilt(damage, cache_dir, monkeypatch, capsys):
    build("a")
    (entry,) = entries(cache_dir)
    entry.write_bytes(damage(entry.read_bytes()))
    monkeypatch.setenv("KERNSMITH_CACHE_LOG", "1")
    assert build("aa") == "a"
    assert capsys.readouterr().err == "kernsmith: cache miss for k: its entry was damaged\n"


def test_an_entry_under_anothers_name_is_not_used(cache_dir):
    build("ab")
    first, second = entries(cache_dir)
    second.write_bytes(first.read_bytes())
    assert len(build("ab")) == 1


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("KERNSMITH_CACHE_DIR", str(tmp_path / "file" / "cache"))
    with pytest.warns(ks.KernsmithWarning, match="not being cached"):
        assert kit.launched(kit.kernel("c").using()) == 2


def test_a_full_disk_is_a_warning_and_leaves_no_part(cache_dir):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.warns(ks.KernsmithWarning, match="not being cached"):
            build("a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not entries(cache_dir)


def test_the_cap_removes_the_least_recently_used(cache_dir, monkeypatch):
    monkeypatch.setenv("KERNSMITH_CACHE_SIZE", "150K")
    assert build("abcd" + "a" + "e") == "abcde"
    assert build("acde") == ""
    assert build("b") == "b"
    build("fghijklmnop")
    assert sum(path.stat().st_size for path in cache_dir.rglob("*") if path.is_file()) < 150 << 10
    monkeypatch.setenv("KERNSMITH_CACHE_SIZE", "big")
    with pytest.raises(ks.UsageError, match="KERNSMITH_CACHE_SIZE .* not 'big'"):
        build("a")


def write_tuned(cache_dir, name):
    (cache_dir / "tuned").mkdir(parents=True, exist_ok=True)
    (path := cache_dir / "tuned" / name).write_text(" " * 30_000)
    return path


def test_tritons_tuned_files_share_the_cap_and_the_ops_files_stay(cache_dir, monkeypatch):
    monkeypatch.setenv("KERNSMITH_CACHE_SIZE", "150K")
    kept = [write_tuned(cache_dir, name) for name in ("gemm.json", "memory.json", "f-0123456789ab.json.bak")]
    versions = []
    for edit in range(8):
        versions.append(write_tuned(cache_dir, f"f-{edit:012x}.json"))
        BinaryCache().note_use(versions[-1], is_written=True)
        BinaryCache().note_use(versions[0], is_written=False)
    assert [edit for edit, path in enumerate(versions) if path.exists()] == [0, 5, 6, 7]
    build("abcd")
    assert [path for path in kept + versions if path.exists()] == kept


def test_layers_are_read_and_never_written(cache_dir, tmp_path, monkeypatch):
    build("ab")
    layer = cache_dir.rename(tmp_path / "layer")
    before = [(path, path.stat().st_mtime_ns) for path in sorted(layer.rglob("*"))]
    monkeypatch.setenv("KERNSMITH_CACHE_LAYERS", f"{tmp_path / 'absent'}:{layer}")
    assert build("abc") == "c"
    assert kit.kernsmith("cache", "clear").stdout.startswith("removed 1 entries")
    assert [(path, path.stat().st_mtime_ns) for path in sorted(layer.rglob("*"))] == before


def test_the_cache_is_private_and_one_that_others_can_write_is_not_trusted(cache_dir):
    build("a")
    assert not any(path.stat().st_mode & 0o077 for path in (cache_dir, *cache_dir.rglob("*")))
    for directory in (cache_dir, cache_dir / "v1"):
        directory.chmod(0o777)
    with pytest.warns(ks.KernsmithWarning, match="others can write"):
        assert build("a") == "a"


def test_info_prune_and_clear(cache_dir):
    assert "0 entries" in kit.kernsmith("cache", "info").stdout
    build("abcd")
    (cache_dir / "notes.txt").write_text("not ours")
    abandoned = entries(cache_dir)[0].with_name(".x.partial")
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    assert "left 2 entries" in kit.kernsmith("cache", "prune", "--size", "70K").stdout
    assert not abandoned.exists()
    assert build("cd") == ""
    assert f"{cache_dir}: 2 entries" in kit.kernsmith("cache", "info").stdout
    assert "left 2 entries" in kit.kernsmith("cache", "prune", "--days", "1").stdout
    assert "left 0 entries" in kit.kernsmith("cache", "clear").stdout
    assert (cache_dir / "notes.txt").exists()


def test_the_copies_of_a_scripts_files_go_with_the_binaries(cache_dir, tmp_path):
    (tmp_path / "kernel.cu").write_text("int i = BLOCK;")
    copy = Path(_copy(str(tmp_path / "kernel.cu"), {"BLOCK": "32"}))
    (theirs := copy.with_name("kernel.cu")).write_text("not ours")
    kit.kernsmith("cache", "clear")
    assert list(copy.parent.iterdir()) == [theirs]


@pytest.mark.system
def test_processes_that_are_killed_while_writing_leave_no_bad_binary():
    script = Path(__file__).parents[2] / "benchmarks" / "cache_stress.py"
    done = subprocess.run([sys.executable, script, "--rounds", "4"], capture_output=True, text=True, check=False)
    assert done.stdout.count("met]") == 2, done.stdout + done.stderr
