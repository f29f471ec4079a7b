"""The filters and orders of a listing, as the native module takes them."""

from collections.abc import Iterable, Mapping
from typing import TypeAlias

from ._errors import InvalidError
from ._requests import encode

Where: TypeAlias = Mapping[str, object] | Iterable[tuple[str, str, object]]
OrderBy: TypeAlias = str | Iterable[str | tuple[str, str]]

SIGNS = ("=", "!=", "<", "<=", ">", ">=")
DIRECTIONS = {"asc": "Ascending", "desc": "Descending"}


def filters(where: Where) -> list[str]:
    """Each filter as `ls --where` takes it. The spaces keep a sign in a field's name apart from the comparison."""
    tests = [(field, "=", value) for field, value in where.items()] if isinstance(where, Mapping) else list(where)
    for test in tests:
        if isinstance(test, str) or len(test) != 3 or test[1] not in SIGNS:
            raise InvalidError(
                f'{test!r} is no filter; give a dictionary, or a list such as [("due", "<", "2027-01-11")]'
            )
    return [f"{field} {sign} {encode(value)}" for field, sign, value in tests]


def order(order_by: OrderBy) -> list[dict[str, str]]:
    """Each field with its direction."""
    # As a sequence of two fields, ("due", "desc") would sort the wrong way.
    if isinstance(order_by, str) or (isinstance(order_by, tuple) and order_by[1:] in [("asc",), ("desc",)]):
        order_by = [order_by]
    fields = [(field, "asc") if isinstance(field, str) else field for field in order_by]
    for field in fields:
        if len(field) != 2 or field[1] not in DIRECTIONS:
            raise InvalidError(f'{field!r} is no order; give a field, or a pair such as ("due", "desc")')
    return [{DIRECTIONS[direction]: field} for field, direction in fields]


def names(given: str | Iterable[str]) -> list[str]:
    """A list of names. A lone string is one name, and not its letters."""
    return [given] if isinstance(given, str) else list(given)
