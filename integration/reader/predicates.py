"""Makes PyIceberg's expressions of the tests' predicates."""

import functools
from collections.abc import Callable
from decimal import Decimal
from typing import Any

from pyiceberg import expressions as e
from pyiceberg.schema import Schema

# By the name of a type, what reads the text of an operand.
OPERANDS: dict[str, Callable[[str], Any]] = {
    "boolean": lambda text: text == "true",
    "int": int,
    "long": int,
    "float": float,
    "double": float,
    "decimal": Decimal,
    "date": str,
    "timestamp": lambda text: text.replace(" ", "T"),
    "timestamptz": lambda text: text.replace(" ", "T") + "+00:00",
    "string": str,
    "binary": bytes.fromhex,
}

OPERATORS: dict[str, Callable[..., e.BooleanExpression]] = {
    "=": e.EqualTo,
    "!=": e.NotEqualTo,
    "<": e.LessThan,
    "<=": e.LessThanOrEqual,
    ">": e.GreaterThan,
    ">=": e.GreaterThanOrEqual,
    "IN": e.In,
    "IS NULL": e.IsNull,
    "IS NOT NULL": e.NotNull,
    "is NaN": e.IsNaN,
    "starts with": e.StartsWith,
}


def test(condition: dict[str, Any], schema: Schema) -> e.BooleanExpression:
    column, operator = condition["column"], condition["operator"]
    kind = str(schema.find_field(column).field_type).partition("(")[0]
    operands = [OPERANDS[kind](text) for text in condition["operands"]]
    return OPERATORS[operator](column, *([operands] if operator == "IN" else operands))


def expression(predicate: dict[str, Any], schema: Schema) -> e.BooleanExpression:
    tests = [test(condition, schema) for condition in predicate["conditions"]]
    if predicate["is_or"]:
        return functools.reduce(e.Or, tests)
    return functools.reduce(e.And, tests) if tests else e.AlwaysTrue()
