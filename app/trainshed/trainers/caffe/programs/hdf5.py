"""Reads the arrays of an HDF5 file, through the C library that Caffe itself is linked with."""

import ctypes
import os
from contextlib import contextmanager
from ctypes import c_int64, c_size_t, c_uint64, c_void_p
from functools import lru_cache
from pathlib import Path
from typing import Any, Iterator, List, Tuple

from .records import Unreadable, library

_Id = c_int64
_DEFAULT = _Id(0)
_INTEGER, _FLOAT, _VIRTUAL_LAYOUT = 0, 1, 3
_NAME_BYTES, _LISTED_NAMES = 4096, 10
_GIVE_IDS = ("Fopen", "Dopen2", "Dget_space", "Dget_type", "Dget_create_plist")


def is_hdf5(path: Path) -> bool:
    return bool(_library().H5Fis_hdf5(os.fsencode(path)) > 0)


def shape_of(path: Path, name: str) -> Tuple[int, ...]:
    """Raise Unreadable, with words that follow the file's name, if Caffe could not load the array."""
    with _array(path, name) as array:
        return _shape(array)


def read(path: Path, name: str) -> Any:
    """As float32, which is what Caffe makes of any number."""
    import numpy  # slow to load, and a regression has no labels to check

    hdf5 = _library()
    with _array(path, name) as array:
        values = numpy.empty(_shape(array), "float32")
        as_float, whole = _Id.in_dll(hdf5, "H5T_NATIVE_FLOAT_g"), _DEFAULT
        if hdf5.H5Dread(array, as_float, whole, whole, _DEFAULT, c_void_p(values.ctypes.data)) < 0:
            raise Unreadable(f"is damaged: its {name!r} cannot be read. Upload it again")
        return values


@contextmanager
def _array(path: Path, name: str) -> Iterator[_Id]:
    hdf5 = _library()
    file = hdf5.H5Fopen(os.fsencode(path), 0, _DEFAULT)
    if file < 0:
        raise Unreadable("is no HDF5 file, or was cut short")
    with _closing(file, "Fclose") as file:
        array = hdf5.H5Dopen2(file, name.encode(), _DEFAULT)
        if array < 0:
            raise Unreadable(
                f"has no dataset {name!r}. Each top of an HDF5Data layer names one, "
                f"and it has {', '.join(map(repr, _names(file))) or 'none'}"
            )
        with _closing(array, "Dclose") as array:
            _check(file, array, name)
            yield array


def _check(file: _Id, array: _Id, name: str) -> None:
    hdf5 = _library()
    with _closing(hdf5.H5Dget_type(array), "Tclose") as kind:
        if hdf5.H5Tget_class(kind) not in (_INTEGER, _FLOAT):
            raise Unreadable(
                f"has no plain numbers in {name!r}. Caffe reads neither booleans nor text: save it as float32"
            )
    with _closing(hdf5.H5Dget_create_plist(array), "Pclose") as storage:
        # Any of these three could name a file of the worker's, whose bytes would end up in the model.
        if (
            hdf5.H5Pget_external_count(storage)
            or hdf5.H5Pget_layout(storage) == _VIRTUAL_LAYOUT
            or _file_name(array) != _file_name(file)
        ):
            raise Unreadable(f"keeps {name!r} in another file. Save the values in the file itself")
        if hdf5.H5Pall_filters_avail(storage) <= 0:
            raise Unreadable(f"compresses {name!r} in a way that Caffe cannot read. Use gzip, or none")


def _shape(array: _Id) -> Tuple[int, ...]:
    hdf5 = _library()
    with _closing(hdf5.H5Dget_space(array), "Sclose") as space:
        sizes = (c_uint64 * max(hdf5.H5Sget_simple_extent_ndims(space), 0))()
        hdf5.H5Sget_simple_extent_dims(space, sizes, None)
        return tuple(sizes)


def _names(file: _Id) -> List[str]:
    names, name = [], ctypes.create_string_buffer(_NAME_BYTES)
    for index in range(_LISTED_NAMES):
        if _library().H5Gget_objname_by_idx(file, c_uint64(index), name, c_size_t(_NAME_BYTES)) > 0:
            names.append(name.value.decode(errors="replace")[:80])
    return names


def _file_name(thing: _Id) -> bytes:
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _library().H5Fget_name(thing, name, c_size_t(_NAME_BYTES))
    return name.value


@contextmanager
def _closing(number: int, function: str) -> Iterator[_Id]:
    try:
        yield _Id(number)
    finally:
        getattr(_library(), f"H5{function}")(_Id(number))


@lru_cache(maxsize=1)
def _library() -> ctypes.CDLL:
    hdf5 = library("hdf5")
    for function in _GIVE_IDS:
        getattr(hdf5, f"H5{function}").restype = _Id
    hdf5.H5open()
    hdf5.H5Eset_auto2(_DEFAULT, None, None)  # or it prints a stack for each error
    return hdf5
