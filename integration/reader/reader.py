"""Reads lakesync's tables with PyIceberg and DuckDB, which share no code with it.

Answers one JSON request a line, so that the tests pay for the imports once.
"""

import functools
import json
import math
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterable
from posixpath import basename
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector
from pyiceberg.catalog import Catalog, load_catalog
from pyiceberg.io.fsspec import FsspecFileIO
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.schema import Schema
from pyiceberg.table import StaticTable, Table

import duck
import predicates

Json = dict[str, Any]


def cells(column: pa.ChunkedArray | pa.Array) -> list[Any]:
    """Returns a column's values in a form that JSON carries exactly."""
    kind = column.type
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [cells(items.values) if items.is_valid else None for items in column]
    if pa.types.is_date32(kind):
        column = column.cast(pa.int32())
    elif pa.types.is_temporal(kind):
        column = column.cast(pa.int64())
    values: list[Any] = column.to_pylist()
    if pa.types.is_floating(kind):
        return [value if value is None or math.isfinite(value) else str(value) for value in values]
    if pa.types.is_decimal(kind):
        return [None if value is None else format(value, "f") for value in values]
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return [None if value is None else value.hex() for value in values]
    return values


def checksum(rows: pa.RecordBatch) -> int:
    """Returns what MySQL gives for SUM(CRC32(CONCAT_WS('|', each column)))."""
    texts = [
        (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).cast(pa.string())
        for column in rows.columns
    ]
    lines = pc.binary_join_element_wise(*texts, "|", null_handling="skip").cast(pa.binary())
    return sum(zlib.crc32(line) for line in lines.to_pylist())


def sums(batches: Iterable[pa.RecordBatch]) -> Json:
    parts = [(batch.num_rows, checksum(batch)) for batch in batches]
    return {"count": sum(count for count, _ in parts), "checksum": sum(part for _, part in parts)}


def describe(table: Table) -> Json:
    snapshots = sorted(table.snapshots(), key=lambda snapshot: snapshot.sequence_number or 0)
    return {
        "key": sorted(table.schema().identifier_field_names()),
        "partition": [
            f"{field.transform}({table.schema().find_column_name(field.source_id)})" for field in table.spec().fields
        ],
        "format": table.format_version,
        "properties": table.properties,
        "refs": {name: ref.snapshot_id for name, ref in table.refs().items()},
        "snapshots": [
            {"id": snapshot.snapshot_id, "summary": snapshot.summary.model_dump() if snapshot.summary else {}}
            for snapshot in snapshots
        ],
    }


def needed(table: Table) -> list[str]:
    """Returns every file that some snapshot refers to."""
    snapshots = table.snapshots()
    manifests = {m.manifest_path: m for snapshot in snapshots for m in snapshot.manifests(table.io)}
    files = {entry.data_file.file_path for m in manifests.values() for entry in m.fetch_manifest_entry(table.io)}
    return sorted({*files, *manifests, *(snapshot.manifest_list for snapshot in snapshots)})


def current_manifests(table: Table) -> list[str]:
    head = table.current_snapshot()
    return [head.manifest_list, *(m.manifest_path for m in head.manifests(table.io))] if head else []


def surplus(table: Table) -> list[str]:
    """Returns the names of the files in the data directory that no snapshot refers to."""
    directory = table.location() + "/data"
    if isinstance(table.io, FsspecFileIO):
        listed = table.io.get_fs(directory.partition(":")[0]).ls(directory, refresh=True)
    else:
        scheme, host, path = PyArrowFileIO.parse_location(directory, table.io.properties)
        files = PyArrowFileIO(table.io.properties).fs_by_scheme(scheme, host).get_file_info(FileSelector(path))
        listed = [file.path for file in files]
    return sorted({basename(file) for file in listed} - {basename(file) for file in needed(table)})


def timed(location: str) -> Json:
    """Returns how long each reader takes to open the table and bring all of it into Arrow."""
    connection = duck.connect("avro", "iceberg")
    readers: dict[str, Callable[[], pa.Table]] = {
        "PyIceberg": lambda: StaticTable.from_metadata(location).scan().to_arrow(),
        "DuckDB": lambda: connection.execute("SELECT * FROM iceberg_scan(?)", [location]).to_arrow_table(),
    }
    seconds, counts = {}, set()
    for name, scan in readers.items():
        began = time.perf_counter()
        counts.add(scan().num_rows)
        seconds[name] = time.perf_counter() - began
    (count,) = counts
    return {"seconds": seconds, "count": count}


@functools.cache
def catalog(properties: str) -> Catalog:
    settings: dict[str, str] = json.loads(properties)
    return load_catalog(settings.pop("name", None), **settings)


def load(request: Json) -> Table:
    properties = request["catalog"] or {}
    if "type" in properties:
        return catalog(json.dumps(properties)).load_table(request["location"])
    return StaticTable.from_metadata(request["location"], properties)


def columns(schema: Schema) -> list[Json]:
    return [
        {"name": field.name, "type": str(field.field_type), "required": field.required, "doc": field.doc or ""}
        for field in schema.fields
    ]


def with_duckdb(request: Json, schema: Schema) -> Json:
    """Takes from PyIceberg only the names of the types, which say how the cells are to be shown."""
    connection = duck.connect("avro", "httpfs", "iceberg")
    if request["setup"]:
        connection.execute(request["setup"])
    attached = "type" in (request["catalog"] or {})
    source = f"lake.{request['location']}" if attached else f"iceberg_scan('{request['location']}')"
    rows = connection.execute(f"SELECT * FROM {source} WHERE {request['filter'] or 'true'}").to_arrow_table()
    named = [column | {"name": name} for column, name in zip(columns(schema), rows.column_names, strict=True)]
    return {"columns": named, "count": rows.num_rows, "cells": [cells(column) for column in rows.columns]}


def ids(rows: pa.Table) -> Json:
    return {"columns": [{"name": "id", "type": "int"}], "cells": [cells(rows["id"])], "count": rows.num_rows}


def read(request: Json) -> Json:
    if request["mode"] == "file":
        return sums(pq.ParquetFile(request["location"]).iter_batches())
    if request["mode"] == "tables":
        tables = catalog(json.dumps(request["catalog"])).list_tables(request["location"].rstrip("."))
        return {"files": sorted(name for *_, name in tables)}
    if request["mode"] == "duckdb-ids":
        query = f"SELECT id FROM iceberg_scan('{request['location']}') WHERE {request['filter']}"
        return ids(duck.connect("avro", "iceberg").execute(query).to_arrow_table())
    table = load(request)
    if request["mode"] == "ids":
        row_filter = predicates.expression(request["predicate"], table.schema())
        filtered = table.scan(row_filter=row_filter, selected_fields=("id",))
        return ids(filtered.to_arrow()) | {"files": [task.file.file_path for task in filtered.plan_files()]}
    if request["mode"] == "needed":
        return {"files": needed(table)}
    if request["mode"] == "manifests":
        return {"files": current_manifests(table)}
    if request["mode"] == "surplus":
        return {"files": surplus(table)}
    if request["mode"] == "duckdb":
        return with_duckdb(request, table.schema())
    if request["mode"] == "timed":
        return timed(request["location"])
    scan = table.scan(row_filter=request.get("filter") or "true", snapshot_id=request.get("snapshot") or None)
    if request.get("omit"):
        scan = scan.select(*(name for name in table.schema().column_names if name != request["omit"]))
    answer = describe(table)
    answer["columns"] = columns(scan.projection())
    tasks = list(scan.plan_files())
    answer["files"] = [task.file.file_path for task in tasks]
    answer["deletes"] = sorted({deletes.file_path for task in tasks for deletes in task.delete_files})
    head = table.current_snapshot()
    answer["manifests"] = len(head.manifests(table.io)) if head else 0
    if request["mode"] == "checksum":
        answer |= sums(scan.to_arrow_batch_reader())
    else:
        rows = scan.to_arrow()
        answer["count"] = rows.num_rows
        answer["cells"] = [cells(column) for column in rows.columns]
    return answer


def main() -> None:
    for line in sys.stdin:
        try:
            answer = read(json.loads(line))
        except Exception:
            answer = {"error": traceback.format_exc()}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
