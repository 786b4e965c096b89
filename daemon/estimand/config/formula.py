"""The formula language of calculated tags, `running`, `correct_when` and `base`.

Its syntax is that of Python's expressions, so Python's parser finds the structure. It never sees the user's own words:
each name, text and number is first replaced by a placeholder of the same length. The result is a tree of the few
operations below, which `engine/calculations.py` evaluates. Nothing is ever compiled or run as Python.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from estimand.errors import suggestion

MAX_LENGTH = 2000  # characters
MAX_DEPTH = 100  # operations within each other; a sum of 100 terms has that many
SHOWN_AROUND = 35  # characters to either side of a mistake

ONE_ARGUMENT = ("abs", "sqrt", "exp", "log", "log10")
SEVERAL_ARGUMENTS = ("min", "max")
KEYWORDS = ("and", "or", "not")
TRUTH_VALUES = {"true": 1.0, "false": 0.0}
OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.USub: "negative",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.UAdd: "positive",
}
TOKEN = re.compile(
    r"""(?P<space>\s+)
    | `(?P<quoted_name>[^`]+)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | (?P<word>[^\W\d]\w*+(?!\.))
    | (?P<sign>\*\*|[<>=!]=|[-+*/<>(),])""",
    re.VERBOSE,
)
BACKTICKS = "a name with other signs than letters, digits and '_' goes in backticks, as in `TI-101.PV`"
ADVICE = {
    "^": "write ** for a power",
    "=": "write == to compare",
    "&": "write 'and'",
    "|": "write 'or'",
    "!": "write 'not'",
    "`": "close the name with another `",
    '"': "close the text with another quote",
    "'": "close the text with another quote",
}


class TagName(NamedTuple):
    """A tag or a sensor in a formula."""

    name: str
    position: int


class Text(NamedTuple):
    """Quoted text."""

    text: str
    position: int


class Operation(NamedTuple):
    """An operator or a function, with its operands. A chain such as 1 < x <= 2 is one, with the name "< <="."""

    name: str
    operands: tuple["Expression", ...]


Expression = float | TagName | Text | Operation


@dataclass(frozen=True)
class Formula:
    """A formula that has been read."""

    text: str
    tree: Expression

    @property
    def names(self) -> list[str]:
        """The tags and sensors that it reads."""
        return list({part.name: None for part, _ in _parts(self.tree) if isinstance(part, TagName)})

    @property
    def text_names(self) -> set[str]:
        """Those that it compares with quoted text."""
        parts = _parts(self.tree)
        return {part.name for part, other in parts if isinstance(part, TagName) and isinstance(other, Text)}

    def check_text_use(self, text_tags: set[str]) -> None:
        """Text can only be equal or not to other text, or to a code. Raises ValueError."""

        def is_text(part: Expression | None) -> bool:
            return isinstance(part, Text) or (isinstance(part, TagName) and part.name in text_tags)

        for part, other in _parts(self.tree):
            if isinstance(part, TagName) and is_text(part) and not (is_text(other) or isinstance(other, float)):
                raise self.mistake(part.position, f"'{part.name}' holds text; compare it, as in {part.name} == \"A\"")
            if isinstance(part, Text) and not isinstance(other, TagName):
                raise self.mistake(part.position, f"text can only be compared with a tag, by == or !=; {BACKTICKS}")

    def mistake(self, position: int, message: str) -> ValueError:
        return _mistake(self.text, position, message)


def as_name(tag: str) -> str:
    """The tag as a formula names it; empty for one that it cannot name."""
    is_word = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", tag) and tag.lower() not in (*KEYWORDS, *TRUTH_VALUES)
    return tag if is_word else "" if "`" in tag else f"`{tag}`"


@lru_cache(4096)
def parse_formula(text: str) -> Formula:
    """Raises ValueError, with the column of the mistake."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a formula has at most {MAX_LENGTH} characters; move parts of it into calculated tags")
    return Formula(text, _Parser(text).parse())


def _readable(text: str) -> str:
    parse_formula(text)
    return text


FormulaText = Annotated[str, AfterValidator(_readable)]


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._leaves: dict[int, Expression] = {}
        """By the position of their placeholders."""
        self._indent = 0

    def parse(self) -> Expression:
        masked = self._masked()
        self._indent = len(masked) - len(masked.lstrip())
        if not masked.strip():
            raise ValueError("the formula is empty; write one, such as REFLUX / DRAW")
        try:
            return self._convert(ast.parse(masked.strip(), mode="eval").body, 0)
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        except SyntaxError as error:
            if "too many nested" in error.msg:
                raise self._too_deep() from None
            position = self._indent + error.offset - 1 if error.offset else len(masked.rstrip())
            unpaired = masked.count("(") != masked.count(")")
            fault = "the brackets do not pair up" if unpaired else f"an operator or a value is missing; {BACKTICKS}"
            raise _mistake(self._text, position, fault) from None

    def _masked(self) -> str:
        pieces: list[str] = []
        position = 0
        while position < len(self._text):
            token = TOKEN.match(self._text, position)
            if token is None:
                sign = self._text[position]
                fault = BACKTICKS if sign.isalnum() or sign == "_" else f"{sign!r} has no meaning in a formula"
                raise _mistake(self._text, position, ADVICE.get(sign, fault))
            written = token[0]
            if not (token["space"] or token["sign"]) and pieces and pieces[-1][-1].isidentifier():
                raise _mistake(self._text, position, "an operator or a space is missing")
            if token["space"]:
                pieces.append(" " * len(written))
            elif token["sign"] or (token["word"] and written.lower() in KEYWORDS):
                pieces.append(written.lower())
            else:
                self._leaves[position] = self._leaf(token)
                pieces.append("_" * len(written))
            position = token.end()
        return "".join(pieces)

    def _leaf(self, token: re.Match[str]) -> Expression:
        if token["number"]:
            return float(token[0])
        if token["text"]:
            return Text(token[0][1:-1], token.start())
        if token["word"] and token[0].lower() in TRUTH_VALUES:
            return TRUTH_VALUES[token[0].lower()]
        return TagName(token["quoted_name"] or token[0], token.start())

    def _convert(self, node: ast.expr, depth: int) -> Expression:
        if depth > MAX_DEPTH:
            raise self._too_deep()
        position = self._indent + node.col_offset

        def operation(name: str | None, *operands: ast.expr) -> Operation:
            if name is None:
                raise _mistake(self._text, position, "this is no operation of a formula")
            return Operation(name, tuple(self._convert(operand, depth + 1) for operand in operands))

        match node:
            case ast.Name():
                return self._leaves[position]
            case ast.BinOp(left, operator, right):
                return operation(OPERATORS.get(type(operator)), left, right)
            case ast.UnaryOp(unary, operand):
                return operation(OPERATORS.get(type(unary)), operand)
            case ast.BoolOp(junction, values):
                return operation(OPERATORS[type(junction)], *values)
            case ast.Compare(left, comparisons, others):
                return operation(" ".join(OPERATORS[type(one)] for one in comparisons), left, *others)
            case ast.Call(ast.Name(), arguments, []):
                return operation(self._function(position, len(arguments)), *arguments)
            case ast.Tuple():
                raise _mistake(self._text, position, "a comma only parts arguments; write decimals with a point")
        raise _mistake(self._text, position, f"an operator or a value is missing; {BACKTICKS}")

    def _function(self, position: int, arguments: int) -> str:
        leaf = self._leaves[position]
        if not isinstance(leaf, TagName):
            raise _mistake(self._text, position, "write * before the bracket")
        name = leaf.name.lower()
        if name not in ONE_ARGUMENT + SEVERAL_ARGUMENTS:
            hint = "write log" if name == "ln" else suggestion(name, ONE_ARGUMENT + SEVERAL_ARGUMENTS)
            raise _mistake(self._text, position, f"there is no function '{leaf.name}'; {hint}")
        if name in ONE_ARGUMENT and arguments != 1:
            raise _mistake(self._text, position, f"{name} takes one value; write decimals with a point")
        if name in SEVERAL_ARGUMENTS and arguments < 2:
            raise _mistake(self._text, position, f"{name} takes two values or more")
        return name

    def _too_deep(self) -> ValueError:
        return ValueError(f"a formula has at most {MAX_DEPTH} levels of operations; move parts into calculated tags")


def _parts(tree: Expression, compared_with: Expression | None = None) -> Iterator[tuple[Expression, Expression | None]]:
    """Each name, text and number, with what it is tested for equality with."""
    if not isinstance(tree, Operation):
        yield tree, compared_with
    elif tree.name in ("==", "!="):
        left, right = tree.operands
        yield from _parts(left, right)
        yield from _parts(right, left)
    else:
        for operand in tree.operands:
            yield from _parts(operand)


def _mistake(text: str, position: int, message: str) -> ValueError:
    start = max(position - SHOWN_AROUND, 0)
    shown = "".join(sign if sign.isprintable() else " " for sign in text[start : position + SHOWN_AROUND])
    return ValueError(f"column {position + 1} of the formula: {message}\n    {shown}\n    {' ' * (position - start)}^")
