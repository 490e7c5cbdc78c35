"""Runs ClickHouse. Each line that it reads is JSON with a statement, and is answered in the form of reader.py."""

import json
import sys
from typing import Any

from chdb.session import Session


def run(session: Session, statement: str) -> dict[str, Any]:
    result = json.loads(session.query(statement, "JSONCompact").bytes())
    cells = [list(column) for column in zip(*result["data"], strict=True)]
    return {"columns": result["meta"], "cells": cells, "count": result["rows"]}


def main() -> None:
    session = Session()
    for line in sys.stdin:
        try:
            answer = run(session, json.loads(line)["sql"])
        except RuntimeError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
