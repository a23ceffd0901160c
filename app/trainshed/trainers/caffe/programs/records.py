"""Reads the values of an LMDB or a LevelDB, through the C libraries that Caffe itself is linked with."""

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_size_t, c_ubyte, c_void_p
from pathlib import Path
from typing import Iterator

_MDB_RDONLY, _MDB_NEXT, _MDB_NOTFOUND = 0x20000, 8, -30798


class Unreadable(Exception):
    """What is wrong with a database or an HDF5 file."""


class _MdbValue(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("data", c_void_p))


def lmdb_values(folder: str) -> Iterator[bytes]:
    lmdb = library("lmdb")
    lmdb.mdb_strerror.restype = c_char_p

    def check(status: int) -> None:
        if status:
            raise Unreadable(lmdb.mdb_strerror(status).decode())

    environment, transaction, cursor, table = c_void_p(), c_void_p(), c_void_p(), ctypes.c_uint()
    key, value = _MdbValue(), _MdbValue()
    check(lmdb.mdb_env_create(byref(environment)))
    check(lmdb.mdb_env_open(environment, folder.encode(), _MDB_RDONLY, 0o600))
    check(lmdb.mdb_txn_begin(environment, None, _MDB_RDONLY, byref(transaction)))
    check(lmdb.mdb_dbi_open(transaction, None, 0, byref(table)))
    check(lmdb.mdb_cursor_open(transaction, table, byref(cursor)))
    while True:
        status = lmdb.mdb_cursor_get(cursor, byref(key), byref(value), _MDB_NEXT)
        if status == _MDB_NOTFOUND:
            break
        check(status)
        yield ctypes.string_at(value.data, value.size)
    lmdb.mdb_cursor_close(cursor)
    lmdb.mdb_txn_abort(transaction)
    lmdb.mdb_env_close(environment)


def leveldb_values(folder: str) -> Iterator[bytes]:
    leveldb = library("leveldb")
    for name in ("options_create", "readoptions_create", "open", "create_iterator", "iter_value"):
        getattr(leveldb, f"leveldb_{name}").restype = POINTER(c_ubyte)
    leveldb.leveldb_iter_valid.restype = c_ubyte
    error, size = c_char_p(), c_size_t()

    def check() -> None:
        if error.value:
            raise Unreadable(error.value.decode(errors="replace"))

    database = leveldb.leveldb_open(leveldb.leveldb_options_create(), folder.encode(), byref(error))
    check()
    iterator = leveldb.leveldb_create_iterator(database, leveldb.leveldb_readoptions_create())
    leveldb.leveldb_iter_seek_to_first(iterator)
    while leveldb.leveldb_iter_valid(iterator):
        data = leveldb.leveldb_iter_value(iterator, byref(size))
        yield ctypes.string_at(data, size.value)
        leveldb.leveldb_iter_next(iterator)
    # Caffe never asks this, and would train on the records that it could read.
    leveldb.leveldb_iter_get_error(iterator, byref(error))
    check()
    leveldb.leveldb_iter_destroy(iterator)
    leveldb.leveldb_close(database)


def library(name: str) -> ctypes.CDLL:
    file_name = f"lib{name}.dylib" if sys.platform == "darwin" else f"lib{name}.so"
    bundled = Path(sys.prefix, "lib", file_name)
    return ctypes.CDLL(str(bundled) if bundled.exists() else file_name)
