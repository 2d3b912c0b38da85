import gzip

import pytest

import kernsmith as ks
from kernsmith.formats.json_file import read_json

TEXT = '{\r\n"name": "café"\r\n}'


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_encoding_and_packing_are_told_from_the_contents(tmp_path, encoding, pack):
    path = tmp_path / "file.json.gz"
    path.write_bytes(pack(TEXT.encode(encoding)))
    assert read_json(path, 1000) == {"name": "café"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b" \n", "is empty"),
        (b'{"a": }', "not valid JSON.*line 1"),
        (b"[" * 200_000, "nested too deeply"),
        (b" " * (2 << 20), "too large.*1 MiB"),
        (gzip.compress(b" " * (2 << 20)), "too large.*1 MiB"),
        (gzip.compress(TEXT.encode())[:-12], "cut short"),
        (b"\x1f\x8bnot gzip at all", "damaged gzip"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, data, cause):
    path = tmp_path / "file.json"
    path.write_bytes(data)
    with pytest.raises(ks.FormatError, match=f"file.json.*{cause}"):
        read_json(path, 1 << 20)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ks.FormatError, match="cannot read .*absent.json: No such file"):
        read_json(tmp_path / "absent.json", 1000)
