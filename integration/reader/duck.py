"""Connects to DuckDB. As a program, copies a MySQL table to Parquet: duck.py SOURCE TABLE FILE."""

import functools
import importlib.metadata
import sys

import duckdb


@functools.cache
def connect(*extensions: str) -> duckdb.DuckDBPyConnection:
    """Returns a connection with extensions that pip installed, so that it downloads none."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in extensions:
        files = importlib.metadata.files(f"duckdb-extension-{name}") or []
        connection.load_extension(next(str(file.locate()) for file in files if file.suffix == ".duckdb_extension"))
    return connection


def copy(source: str, table: str, file: str) -> None:
    connection = connect("mysql-scanner")
    connection.execute("SET preserve_insertion_order = false; SET mysql_sql_buffer_result = false")
    connection.execute(f"ATTACH '{source}' AS source (TYPE mysql, READ_ONLY)")
    connection.execute(f"COPY source.{table} TO ? (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)", [file])


if __name__ == "__main__":
    copy(*sys.argv[1:])
