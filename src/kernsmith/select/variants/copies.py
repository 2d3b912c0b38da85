"""Copies an input for a variant, so that one which works in place changes nothing of the caller's.

`copy.deepcopy` would not do: it separates views of one array, fails on an object that holds a lock, and replaces the
objects that a variant knows by their identity.
"""

import array
import contextlib
import copy
import ctypes
import inspect
import sys
from collections import deque
from collections.abc import Hashable, Mapping, Sequence, Set
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kernsmith.arrays import duplicate_all, view_of
from kernsmith.core.dtypes import Array

_FLAT = (set, bytearray, array.array)
_CONTAINERS = (list, tuple, dict, deque, *_FLAT)
_ATOMS = frozenset({int, float, complex, str, bytes, bool, type(None)})
#: The packages whose classes stand for resources, or manage their own state.
_SHARED_PACKAGES = {*sys.stdlib_module_names, "kernsmith"} - {"abc", "argparse", "collections", "types", "typing"}


#: For each copy of an object that compares by identity, the caller's own.
Originals: TypeAlias = Mapping[Any, Any]


def copied(args: Sequence[Any], originals: Originals | None = None) -> list[Any]:
    """Copies arrays, containers and the objects that hold them. What is one object in `args` is one in the copy.

    Keys of dicts and members of sets are not copied, but those among `originals` are replaced.
    """
    return list(args) if _are_atoms(args) else _InputCopier(args, originals or {}).twins_of(args)


def copied_with_originals(args: Sequence[Any], earlier: Originals | None = None) -> tuple[list[Any], Originals]:
    """As `copied`. With the originals, results that are keyed by different copies of one object can be compared.

    If `args` are copies themselves, `earlier` has their originals.
    """
    copier, earlier = _InputCopier(args, {}), earlier or {}
    return copier.twins_of(args), {twin: earlier.get(given, given) for twin, given in copier.originals.items()}


def is_buffer(value: Any) -> bool:
    """Tells whether a value is a writable memoryview or a ctypes array of numbers."""
    if not isinstance(value, memoryview | ctypes.Array):
        return False
    view = memoryview(value)
    return not view.readonly and view.format.lstrip("@=<>") in set("?bBhHiIlLqQefd")


def attributes_of(value: Any) -> dict[str, Any]:
    """Returns what an object holds in its `__dict__` and its slots."""
    found = dict(getattr(value, "__dict__", {}))
    for owner in (each for each in type(value).__mro__ if "__slots__" in vars(each)):
        for name, slot in vars(owner).items():
            if inspect.ismemberdescriptor(slot):
                with contextlib.suppress(AttributeError):  # it is not set
                    found[name] = slot.__get__(value)
    return found


class _InputCopier:
    """Makes a shallow copy of everything that can change, and then points the copies at each other."""

    def __init__(self, args: Sequence[Any], keys: Originals) -> None:
        arrays, wholes, holders, held = _reachable(args)
        self._keys = keys
        self.originals = {
            twin: given for given, twin in holders if isinstance(given, Hashable) and not _has_equals(type(given))
        }
        self._twins: dict[int, Any] = {}
        for given, twin in zip(arrays, duplicate_all(arrays), strict=True):
            is_strided = type(given) is np.ndarray and not given.flags.c_contiguous and not given.dtype.hasobject
            self._twins[id(given)] = _with_strides(given) if is_strided else twin
            # JAX's array is copied to NumPy, and a tensor is detached, which its holder's methods would not expect.
            if id(given) in held and (type(twin) is not type(given) or getattr(given, "requires_grad", False)):
                self._twins[id(given)] = _deep_copy(given, {}) if hasattr(given, "__deepcopy__") else given
        memo = dict(self._twins)
        for given in wholes:
            self._twins[id(given)] = np.array(given).data if isinstance(given, memoryview) else _deep_copy(given, memo)
        self._twins |= {id(given): twin for given, twin in holders}
        for given, twin in holders:
            self._fill(given, twin)

    def twins_of(self, values: Sequence[Any]) -> list[Any]:
        return list(values) if _are_atoms(values) else [*map(self._twin_of, values)]

    def _key_for(self, key: Any) -> Any:
        if type(key) in (tuple, frozenset):
            return type(key)(map(self._key_for, key))
        return self._keys.get(key, key)

    def _twin_of(self, given: Any) -> Any:
        if self._keys and type(given) is frozenset:
            return self._key_for(given)
        if isinstance(given, tuple) and id(given) not in self._twins:
            items = self.twins_of(given)
            is_new = any(twin is not each for twin, each in zip(items, given, strict=True))
            twin = self._twins[id(given)] = tuple.__new__(type(given), items) if is_new else given
            if is_new and hasattr(given, "__dict__"):
                vars(twin).update(vars(given))
        return self._twins.get(id(given), given)

    def _fill(self, given: Any, twin: Any) -> None:
        if isinstance(given, np.ndarray):
            for index, each in np.ndenumerate(given):
                twin[index] = self._twin_of(each)
        elif isinstance(given, dict) and self._keys:
            twin.clear()
            for key, each in given.items():
                twin[self._key_for(key)] = self._twin_of(each)
        elif isinstance(given, dict):
            dict.update(twin, zip(given, self.twins_of([*given.values()]), strict=True))
        elif isinstance(given, set) and self._keys:
            twin.clear()
            twin.update(map(self._key_for, given))
        elif isinstance(given, list | deque):
            twin.clear()
            twin.extend(self.twins_of(given))
        if hasattr(given, "__dict__") and vars(twin) is vars(given):  # as a `__setstate__` may leave it
            object.__setattr__(twin, "__dict__", {})
        for name, each in attributes_of(given).items():
            if name in getattr(given, "__dict__", ()):
                vars(twin)[name] = self._twin_of(each)
            else:
                object.__setattr__(twin, name, self._twin_of(each))


class _Reachable(NamedTuple):
    """All that an input holds and a variant could change."""

    arrays: list[Any]
    #: The objects that their own library copies whole, such as sparse matrices.
    wholes: list[Any]
    #: Each container or other object that holds data, with its shallow copy.
    holders: list[tuple[Any, Any]]
    #: The ids of what is reached only through an object's attributes.
    held: set[int]


def _reachable(args: Sequence[Any], shared: Set[int] = frozenset()) -> _Reachable:
    """Walks an input, passing over the objects whose ids are `shared`."""
    arrays, wholes, holders = list[Any](), list[Any](), list[tuple[Any, Any]]()
    direct, attributes, seen, held = list(args), list[Any](), set(shared), set[int]()
    keys, bare = set[int](), set[int]()
    while pending := direct or attributes:
        if type(given := pending.pop()) in _ATOMS or isinstance(given, np.generic | type) or id(given) in seen:
            continue
        seen.add(id(given))
        if pending is attributes:
            held.add(id(given))
        hashed = dict.keys(given) if isinstance(given, dict) else given  # a DOK matrix is a dict that yields rows
        if isinstance(given, dict | set | frozenset) and not _are_atoms(hashed):
            keys.update(id(key) for key in hashed if not _has_equals(type(key)))
        if isinstance(given, tuple):
            pending += given
        elif isinstance(given, np.ndarray) and given.dtype == object:
            holders.append((given, given.copy("K")))
            pending += given.flat
        elif pending is attributes and _is_unreadable(given):
            continue
        elif not isinstance(given, _CONTAINERS) and view_of(given):
            arrays.append(given)
        elif _is_library_data(given):
            wholes.append(given)
        elif (twin := _shallow_copy(given, bare)) is not given:
            holders.append((given, twin))
            items = given.values() if isinstance(given, dict) else given if isinstance(given, list | deque) else ()
            pending += () if _are_atoms(items) else items
            attributes += attributes_of(given).values()
    if looked_up := keys & {id(given) for given, _ in holders}:  # a copy would not be found under its original
        return _reachable(args, shared | looked_up)
    return _Reachable(arrays, wholes, holders, held)


def _is_unreadable(value: Any) -> bool:
    """Tells whether a value is an array that no adapter can describe, as a sparse tensor is."""
    with contextlib.suppress(Exception):
        view_of(value)
        return False
    return True


def _is_library_data(value: Any) -> bool:
    """Tells whether a value is a buffer, a sparse matrix or a data frame, which may keep its data out of sight."""
    kind = type(value)
    return is_buffer(value) or hasattr(kind, "tocsr") or (hasattr(kind, "__array__") and hasattr(kind, "__deepcopy__"))


def _shallow_copy(given: Any, bare: set[int]) -> Any:
    """Returns a shallow copy of what may hold data, and anything else as it is."""
    if isinstance(given, _CONTAINERS):
        return copy.copy(given)
    with contextlib.suppress(Exception):  # its class forbids copies, in whatever way
        return copy.copy(given) if _holds_data(given, bare) else given
    return given


def _deep_copy(given: Any, memo: dict[int, Any]) -> Any:
    with contextlib.suppress(Exception):  # as for an object with a lock, or a tensor within a graph
        return copy.deepcopy(given, memo)
    return given


def _holds_data(value: Any, bare: set[int]) -> bool:
    """Tells whether an object compares by its attributes, or leads to an array or a container through them.

    `bare` gathers the ids of those that do not, so that a chain is not walked again from each of its links.
    """
    pending, seen = [value], set[int]()
    while pending:
        if type(each := pending.pop()) in _ATOMS or isinstance(each, np.generic | type) or id(each) in seen:
            continue
        if id(each) in bare:
            continue
        seen.add(id(each))
        if isinstance(each, tuple):
            pending += each
        elif each is not value and (isinstance(each, _CONTAINERS) or _is_library_data(each) or view_of(each)):
            return True
        elif not _is_resource(type(each)) and (attributes := attributes_of(each)):
            if _has_equals(type(each)):
                return True
            pending += attributes.values()
    bare |= seen
    return False


def _has_equals(kind: type) -> bool:
    return any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def _is_resource(kind: type) -> bool:
    """Tells whether two copies of such an object would both own, and perhaps both release, one thing."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__[:-1]}
    return hasattr(kind, "__del__") or not packages.isdisjoint(_SHARED_PACKAGES)


def _are_atoms(values: Any) -> bool:
    return _ATOMS.issuperset(map(type, values))


def _with_strides(given: Array) -> Array:
    """Copies an array with its strides, since the layout may decide which variant is fastest."""
    view = view_of(given)
    assert view
    memory = np.empty(view.stop - view.start, np.uint8)
    twin: Array = np.ndarray(given.shape, given.dtype, memory, view.address - view.start, given.strides)
    twin[...] = given
    return twin
