import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kernsmith as ks


def filtered(parameters, *texts):
    configs = (dict(zip(parameters, values, strict=True)) for values in itertools.product(*parameters.values()))
    return [config for config in configs if all(eval(text, dict(config)) for text in texts)]


def test_a_space_lists_its_valid_configurations_and_never_changes():
    whole = ks.Space(BLOCK=[64, 128, 256], TILE=[1, 2, 4])
    narrow = whole.where("BLOCK * TILE <= 512")
    assert (len(whole), len(narrow)) == (9, 8)
    assert list(narrow) == filtered(whole.parameters, "BLOCK * TILE <= 512")
    assert {"TILE": 4, "BLOCK": 128} in narrow
    assert {"TILE": 4, "BLOCK": 256} not in narrow
    assert {"TILE": 4} not in narrow


@pytest.mark.parametrize(
    ("parameters", "texts"),
    [
        ({"a": [4, 6], "b": [0, 2, 4]}, ["b == 0 or a % b == 0"]),
        ({"a": [4, 6], "b": [0, 2, 4]}, ["b != 0 and a % b == 0"]),
        ({"a": [4, 6], "b": [0, 2, 4], "c": [0, 1]}, ["b * c != 0", "a % b == 0"]),
        ({"a": [2**40, 3], "b": [2**40, 5]}, ["a * b > 2**63"]),
        ({"a": [2**53, 2**53 + 1], "b": [2.0**53]}, ["a > b"]),
        ({"a": [2**64, -(2**70), 1]}, ["a // 3 > 0"]),
        ({"a": [-7, 7], "b": [-2, 2]}, ["a // b == -4 and a % b != 0"]),
        ({"t": ["float", "half"], "n": [1, 2]}, ["t == 'half' or n == 1", "'l' in t"]),
        ({"x": [0.1, 0.2, 0.3]}, ["x + 0.2 != 0.3 + 0.1 - 0.1"]),
        ({"s": [(1, 2), (4, 8)], "one": [7]}, ["s[0] * s[1] > one", "len(s) == 2"]),
        ({"flag": [True, False], "n": [1, 2]}, ["flag + flag + n >= 2", "~n < 0"]),
        ({"a": [1, 2]}, ["1 < 2"]),
    ],
)
def test_restrictions_have_pythons_meaning(parameters, texts):
    assert repr(list(ks.Space(parameters).where(*texts))) == repr(filtered(parameters, *texts))


numbers = st.lists(st.integers(-4, 9) | st.sampled_from([2**31, 2**62, 0.5]), min_size=1, max_size=4, unique=True)
names = st.sampled_from("abcd")
conditions = st.one_of(
    st.builds("{} * {} <= {} + 7".format, names, names, names),
    st.builds("{0} == 0 or {1} % {0} == 0".format, names, names),
    st.builds("{0} != 0 and {1} // {0} < {2}".format, names, names, names),
    st.builds("({1} / {0} if {0} else 1) >= 1".format, names, names),
    st.builds("not -3 < {} - {} < 1".format, names, names),
    st.builds("max({}, {}) in (1, 2, {})".format, names, names, names),
    st.builds("{} * {} * {} % 3".format, names, names, names),
)


@given(st.fixed_dictionaries(dict.fromkeys("abcd", numbers)), st.lists(conditions, max_size=3))
def test_enumeration_equals_filtering_the_product(parameters, texts):
    space = ks.Space(parameters).where(texts)
    if expected := filtered(parameters, *texts):
        assert list(space) == expected
    else:
        with pytest.raises(ks.UsageError, match="leaves the space empty"):
            list(space)


def test_functions_restrict_as_strings_do():
    space = ks.Space(A=range(1, 6), B=range(1, 6), C=[0, 1])
    expected = list(space.where("A * B <= 6"))
    assert list(space.where(lambda A, B: A * B <= 6)) == expected
    assert list(space.where(lambda p: p["A"] * p["B"] <= 6)) == expected
    assert list(space.where(lambda A, limit=6, **p: A * p["B"] <= limit)) == expected


@pytest.mark.parametrize(
    "condition", ["BLOK <= 256", lambda BLOK, TILE: True, lambda p: p["BLOK"], lambda BLOK: BLOK != 1]
)
def test_a_misspelt_parameter_gets_its_spelling(condition):
    with pytest.raises(ks.UsageError, match=r"BLOK \(did you mean BLOCK\?\)"):
        len(ks.Space(BLOCK=[64], TILE=[1]).where(condition))


def test_the_restriction_that_empties_a_space_is_named():
    with pytest.raises(ks.UsageError, match='restriction "A > 2" leaves the space empty'):
        len(ks.Space(A=[1, 2, 3]).where("A < 3", "A > 2"))


def test_an_unguarded_error_names_the_configuration():
    with pytest.raises(ks.UsageError, match='"A % B == 0" fails at A=4, B=0: ZeroDivisionError'):
        len(ks.Space(A=[4], B=[0, 2]).where("A % B == 0"))


def test_values_come_as_people_write_them():
    space = ks.Space(
        {"A": np.array([1, 2, 2])}, B="float", C=7, D={8, 16, 4}, E=[[1, 2]], F=[1, 1.0, True], T=np.float32
    )
    assert repr(dict(space.parameters)) == repr(
        {"A": (1, 2), "B": ("float",), "C": (7,), "D": (4, 8, 16), "E": ((1, 2),), "F": (1, 1.0, True)}
        | {"T": (np.dtype("float32"),)}
    )
    assert list(ks.Space()) == [{}]
    assert list(ks.Space(A=np.array(3), B=[np.array(4)])) == [{"A": 3, "B": 4}]


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"A": []}, "A has no values"),
        ({"A B": [1]}, "letters, digits"),
        ({"A": [object()]}, "not object"),
        ({"A": [float("nan")]}, "NaN"),
    ],
)
def test_bad_parameters_are_named(parameters, cause):
    with pytest.raises(ks.UsageError, match=cause):
        ks.Space(parameters)


def test_the_usual_names_for_the_mapping_are_never_misspellings():
    space = ks.Space(P=[1, 2], C=1, CFG=1, CONFIG=1, PARAM=1)
    conditions = [lambda p: p["P"] > 1, lambda c: c, lambda cfg: cfg, lambda config: config, lambda params: params]
    assert len(space.where(conditions)) == 1
