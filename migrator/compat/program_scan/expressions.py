"""The arithmetic of #if, in which some values are unknown."""

import operator
from collections.abc import Callable

_OPERATORS: list[dict[str, Callable[[int, int], int]]] = [  # loosest first
    {"||": lambda a, b: bool(a or b)},
    {"&&": lambda a, b: bool(a and b)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda a, b: a << (b & 63), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.floordiv, "%": operator.mod},
]
_BINARY = {sign: (rank, do) for rank, row in enumerate(_OPERATORS) for sign, do in row.items()}
_UNARY: dict[str, Callable[[int], int]] = {
    "!": operator.not_,
    "~": operator.invert,
    "-": operator.neg,
    "+": operator.pos,
}


def evaluate(stack: list[str], rank: int = 0) -> int | None:
    """The value of the expression on top of the stack, or None if it is up to the driver."""
    token = stack.pop()
    value: int | None
    if token == "(":
        value = evaluate(stack)
        if stack.pop() != ")":
            raise ValueError("not an expression")
    elif token in _UNARY:
        value = evaluate(stack, len(_OPERATORS))
        value = None if value is None else _UNARY[token](value)
    elif token[0].isdigit():
        digits = token.lower().rstrip("ul")
        value = int(digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    else:
        value = None

    while stack and stack[-1] in _BINARY and _BINARY[stack[-1]][0] >= rank:
        sign = stack.pop()
        own_rank, do = _BINARY[sign]
        right = evaluate(stack, own_rank + 1)
        if sign == "&&" and 0 in (value, right):
            value = 0
        elif sign == "||" and (value or right):
            value = 1
        elif value is None or right is None or min(value, right) < 0:
            value = None  # for a negative one, C's signedness would decide
        else:
            value = do(value, right)
    return value
