"""Datafiles."""

from sqlalchemy import Index

from trainshed.store.tables.base import Owned
from trainshed.store.tables.blobs import StoredContent


class DatafileRow(StoredContent, Owned):
    __tablename__ = "datafiles"
    __table_args__ = (Index(None, "user_id", "seq"), Index(None, "sha256"))
    noun = "datafile"
