"""Loads a pickled list of dictionaries without executing any code from it.

`pickle.Unpickler` with a restricted `find_class` would still allocate whatever a file requests, and
hash keys of any depth. This module uses the standard library only to tokenise the opcodes.
"""

import pickletools
from itertools import islice
from typing import Any

from fairbios.errors import FairbiosError

MAX_OPCODE_COUNT = 60_000_000
"""400,000 biographies need about a quarter of this limit."""
MAX_STACK_DEPTH = 10_000
MAX_EXPANSION_RATIO = 50
"""The limit on decoded size over file size. A pickle can reference one string many times."""

CONSTANT_OPCODES = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
LITERAL_OPCODES = frozenset(
    {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "FLOAT", "BINFLOAT"}
    | {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1"}
)
TUPLE_SIZE_BY_OPCODE = {"EMPTY_TUPLE": 0, "EMPTY_LIST": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


def is_pickle(data: bytes) -> bool:
    """Return whether `data` starts like a pickled list."""
    # Protocols 0 and 1 have no magic number: a list starts with "(lp" or "]q" respectively.
    return data.startswith((b"\x80", b"(lp", b"]q"))


def load_pickled_rows(data: bytes) -> list[dict[str, Any]]:
    """Return the dictionaries in `data`. Each value is a scalar or a flat list of scalars.

    Tuples become lists.

    Raises:
        FairbiosError: If the pickle is corrupt, contains any other type, or exceeds a size limit.
    """
    try:
        rows = _interpret_opcodes(data)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise FairbiosError(f"the pickle is corrupt or truncated ({error}).") from error
    if not isinstance(rows, list):
        raise FairbiosError(f"the pickle contains a {type(rows).__name__}, not a list of records.")
    remaining_size = MAX_EXPANSION_RATIO * len(data)
    for row_number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise FairbiosError(f"row {row_number:,} is a {type(row).__name__}, not a record.")
        for key, value in row.items():
            for item in value if isinstance(value, list) else (value,):
                if isinstance(item, list | dict):
                    raise FairbiosError(f"{key[:30]!r} in row {row_number:,} is nested too deeply.")
                remaining_size -= len(item) + 1 if isinstance(item, str) else 8
            if (remaining_size := remaining_size - 1) < 0:
                raise FairbiosError(
                    f"the pickle expands to over {MAX_EXPANSION_RATIO} times its size."
                )
    return rows


def _interpret_opcodes(data: bytes) -> Any:
    """Interpret the opcodes that construct plain data, and return the resulting object."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for opcode, argument, _ in islice(pickletools.genops(data), MAX_OPCODE_COUNT):
        name = opcode.name
        if name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[argument])
        elif name in LITERAL_OPCODES:
            stack.append(argument)
        elif name in ("MEMOIZE", "LONG_BINPUT", "BINPUT", "PUT"):
            memo[len(memo)] = stack[-1]
            # Python's pickler assigns memo indices consecutively from 0.
            if argument not in (None, len(memo) - 1):
                raise ValueError("its memo indices are out of order")
        elif name == "MARK":
            marks.append(len(stack))
        elif name == "STOP":
            return stack.pop()
        else:
            _apply_opcode(name, argument, stack, marks)
        if len(stack) + len(marks) > MAX_STACK_DEPTH:
            raise FairbiosError("the pickle is nested too deeply.")
    raise FairbiosError(
        f"the pickle has over {MAX_OPCODE_COUNT:,} opcodes. Split it into several files."
    )


def _apply_opcode(name: str, argument: Any, stack: list[Any], marks: list[int]) -> None:
    def pop_items(start: int) -> list[Any]:
        popped_items = stack[start:]
        del stack[start:]
        return popped_items

    if name in ("EMPTY_DICT", "DICT", "SETITEMS", "SETITEM"):
        items = [] if name == "EMPTY_DICT" else pop_items(-2 if name == "SETITEM" else marks.pop())
        if name.endswith("DICT"):
            stack.append({})
        if not all(isinstance(key, str) for key in items[::2]):
            raise FairbiosError("the pickle has a dictionary key that is not a string.")
        stack[-1].update(zip(items[::2], items[1::2], strict=True))
    elif name in TUPLE_SIZE_BY_OPCODE:
        stack.append(pop_items(len(stack) - TUPLE_SIZE_BY_OPCODE[name]))
    elif name in ("TUPLE", "LIST"):
        stack.append(pop_items(marks.pop()))
    elif name in ("APPEND", "APPENDS"):
        items = pop_items(-1 if name == "APPEND" else marks.pop())
        stack[-1].extend(items)
    elif name in CONSTANT_OPCODES:
        stack.append(CONSTANT_OPCODES[name])
    elif name in ("GLOBAL", "INST", "STACK_GLOBAL"):
        parts = stack[-2:] if argument is None else argument.split()
        qualified_name = ".".join(part[:80] for part in parts if isinstance(part, str))
        raise _make_unsupported_error(f"references {qualified_name!r}")
    elif name not in ("PROTO", "FRAME"):
        raise _make_unsupported_error(f"uses the opcode {name}")


def _make_unsupported_error(description: str) -> FairbiosError:
    return FairbiosError(
        f"the pickle {description}. Only lists, tuples, dictionaries, strings and numbers are "
        "read, because anything else could run code. Save the table as Parquet or CSV."
    )
