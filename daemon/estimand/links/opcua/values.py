"""From what a node holds to a tag's value: the whole of it, an element of an array or a member of a structure."""

import json
import re
from collections.abc import Iterable, Iterator

from asyncua import ua

from estimand.config.protocols.opcua import NodePart
from estimand.errors import suggestion
from estimand.links.opcua.session import OpcUaSession, good_value
from estimand.links.opcua.spec import OpcUaSource
from estimand.links.opcua.structures import Structures
from estimand.links.values import converter

MAX_LISTED_ELEMENTS = 100
POSITION = re.compile(r"\[([0-9]{1,9})\]\.?|([0-9]{1,9})(?:\.|$|(?=\[))")
"""In a `member`: Zones[2].PV, or Zones.2.PV."""


async def load_structures(session: OpcUaSession, sources: Iterable[OpcUaSource]) -> Structures:
    """What `tag_value` needs for these tags. It asks the server nothing unless one of them has a `member`."""
    nodes = sorted({part.node for source in sources for part in source.address.parts if part.member})
    structures = Structures(session)
    await structures.load(list(zip(nodes, map(good_value, await session.read(nodes)), strict=True)))
    return structures


def tag_value(data: ua.DataValue, source: OpcUaSource, structures: Structures) -> float | str | None:
    """A process tag's value, or None for a bad sample. Raises ValueError if the tag's keys do not fit the value."""
    value, address = good_value(data), source.address
    if type(value) is not float or address.index is not None or address.member:
        value = select(structures.decode(value), address.parts[0])
    return converter(source.is_text, source.files.decimal)(value)


def single_values(value: object, indices: tuple[int, ...] = (), member: str = "") -> Iterator[tuple[NodePart, object]]:
    """Each single value in a decoded one, with the `index` and `member` that select it; its `node` is left empty."""
    if isinstance(value, dict):
        for name, inner in value.items():
            if name:
                yield from single_values(inner, indices, f"{member}.{name}" if member else name)
    elif isinstance(value, list):
        for position, element in enumerate(value[:MAX_LISTED_ELEMENTS]):
            if member:
                yield from single_values(element, indices, f"{member}[{position}]")
            else:
                yield from single_values(element, (*indices, position))
    else:
        yield NodePart("", indices, member), value


def select(value: object, part: NodePart) -> object:
    """The single value that `part` names in a decoded value; None if it is empty.

    `index` serves each array on the way for which `member` gives no position. Raises ValueError with what to write.
    """
    index_key, member_key = f"{part.key_prefix}index", f"{part.key_prefix}member"
    indices, rest = list(part.indices), part.member
    while value is not None:
        walked = part.member.removesuffix(rest).rstrip(".")
        subject = f"'{walked}'" if walked else "it"
        if isinstance(value, ValueError):
            raise ValueError(str(value))
        if isinstance(value, dict):
            name = _first_member(value, rest)
            if name is None and rest:
                unknown = re.split(r"[.\[]", rest)[0] or rest
                raise ValueError(f"{subject} has no member '{unknown}'; {suggestion(unknown, value)}")
            if name is None:
                example = yaml_text(".".join(filter(None, [walked, next(iter(value), "")])))
                raise ValueError(
                    f"{subject} is a structure of {_listed(value)}; write one, as in `{member_key}: {example}`"
                )
            value, rest = value[name], rest.removeprefix(name).removeprefix(".")
        elif isinstance(value, list) or (isinstance(value, bytes) and (indices or rest)):
            span = f"from 0 to {len(value) - 1}" if value else "from 0"
            if written := POSITION.match(rest):
                position, rest = int(written[1] or written[2]), rest[written.end() :]
            elif indices:
                position = indices.pop(0)
            elif part.indices or (value and isinstance(value[0], list)):
                positions = [*part.indices, 0] if part.indices else [0, 0]
                raise ValueError(
                    f"{subject} has several dimensions; give a position in each, as in `{index_key}: {positions}`"
                )
            else:
                raise ValueError(f"{subject} is an array; add `{index_key}: N`, with N {span}")
            if position >= len(value):
                advice = f"write a position {span}" if value else "the array is empty"
                raise ValueError(f"{subject} has no element {position}; {advice}")
            value = value[position]
        elif rest:
            advice = f"write `{member_key}: {yaml_text(walked)}`" if walked else f"remove `{member_key}`"
            raise ValueError(f"{subject} is no structure; {advice}")
        elif indices:
            if len(indices) < len(part.indices):
                raise ValueError(
                    f"{subject} has fewer dimensions; write `{index_key}: {list(part.indices[: -len(indices)])}`"
                )
            raise ValueError(f"{subject} is no array; remove `{index_key}`")
        else:
            break
    return value


def _first_member(members: dict[str, object], path: str) -> str | None:
    """The member that a path begins with. A name may itself hold dots and brackets, so the longest wins."""
    ends = [len(path), *(end for end in range(len(path) - 1, 0, -1) if path[end] in ".[")]
    return next((path[:end] for end in ends if end and path[:end] in members), None)


def _listed(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


def yaml_text(text: str) -> str:
    return text if re.fullmatch(r"[A-Za-z_][\w.]*", text) else json.dumps(text, ensure_ascii=False)
