"""Has DuckDB write a query over the data files of some tables to Parquet: duck_join.py DATABASE QUERY FILE TABLE..."""

import sys

from duck import connect


def join(database: str, query: str, file: str, *tables: str) -> None:
    connection = connect()
    connection.execute("SET preserve_insertion_order = false")
    for table in tables:
        connection.execute(f"CREATE VIEW {table} AS FROM read_parquet('{database}/{table}/data/*.parquet')")
    connection.execute(f"COPY ({query}) TO ? (FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1)", [file])


if __name__ == "__main__":
    join(*sys.argv[1:])
