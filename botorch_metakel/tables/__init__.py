"""Tasks and results from the tables that people have."""

from botorch_metakel.tables.reading import read_tasks
from botorch_metakel.tables.rows import read_rows
from botorch_metakel.tables.writing import read_space, to_csv, write_space

__all__ = ["read_rows", "read_space", "read_tasks", "to_csv", "write_space"]
