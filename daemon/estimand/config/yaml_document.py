"""YAML as plain dicts, lists and text, with the line of each part.

Scalars stay text: YAML 1.1 would read the tag names NO, 0123 and 12:30 as false, 83 and 750.
"""

import codecs
import re
from pathlib import Path

import yaml

from estimand.config.document import MAX_DEPTH, Document
from estimand.config.fields import Place
from estimand.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
MAX_PARTS = 2_000_000
# Text that has been through a word processor, a web page or a chat.
WIDE_SPACES = re.compile("[\xa0\u2002-\u200a\u202f]")
CURLY_QUOTES = "“”„‘’‚«»"
INVISIBLE = re.compile("[\xad\u200b\u200e\u200f\u2060\ufeff]")


class YamlDocument(Document):
    """A config file."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self._lines: dict[Place, int] = {}
        self._parts = 0
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                raise InputError(f"{path}: a config has at most {MAX_FILE_BYTES >> 20} MB; is this the right file?")
            # Bytes that are no UTF-8 do no harm in a comment; in a value, they are refused below.
            is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            self._text = WIDE_SPACES.sub(" ", content.decode("utf-16" if is_utf16 else "utf-8-sig", "replace"))
            self._has_invalid_bytes = "\ufffd" in self._text
            self._check_depth(self._text)
            root = yaml.compose(self._text, yaml.CBaseLoader)
        except OSError as error:
            raise InputError(f"{path}: cannot read the config: {error.strerror}") from None
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            # An open bracket or a key without its space shows only on a later line.
            start_line = (
                error.context_mark.line + 1 if error.context_mark and "block" not in str(error.context) else line
            )
            fault = error.problem if start_line == line else f"{error.problem} on line {line}"
            fix = self._how_to_fix(line)
            raise InputError(f"{path}:{start_line}: not valid YAML: {fault}. To mend it: {fix}") from None
        except yaml.YAMLError:
            raise InputError(f"{path}: holds control characters; save the config as plain UTF-8 text") from None
        self.content = {} if root is None else self._convert(root, ())

    def locate(self, place: Place, message: str) -> str:
        """The message behind the file, line and keys of the nearest part that the file has."""
        written = place
        if place[:2] in self.patterns and place[:3] not in self._lines:
            written = (place[0], self.patterns[place[:2]], *place[2:])
        while written and written not in self._lines:
            written = written[:-1]
        keys = ".".join(key for key in place[: len(written)] if isinstance(key, str))
        return f"{self.path}:{self._lines.get(written, 1)}: {keys + ': ' if keys else ''}{message}"

    def _how_to_fix(self, line: int) -> str:
        near = "".join(self._text.splitlines()[max(line - 2, 0) : line])
        if any(quote in near for quote in CURLY_QUOTES):
            return 'write straight quotes ("), not curly ones'
        return "indent with spaces, not tabs; put a space after ':'; close brackets; quote text with ': ', '#' or '{'"

    def _scalar(self, node: yaml.Node) -> str:
        text: str = node.value
        fault = ""
        if self._has_invalid_bytes and "\ufffd" in text:
            fault = "this line is not UTF-8 text; save the config as UTF-8"
        elif not getattr(node, "style", None):
            if text and text[0] in CURLY_QUOTES:
                fault = f'{text[:60]} has curly quotes, which YAML takes as part of the text; write straight ones (")'
            elif found := INVISIBLE.search(text):
                fault = f"the invisible character U+{ord(found[0]):04X} is on this line; type the line again"
        if fault:
            raise InputError(f"{self.path}:{node.start_mark.line + 1}: {fault}")
        return text

    def _check_depth(self, content: str) -> None:
        # The C composer recurses without a limit of its own.
        depth = 0
        for event in yaml.parse(content, yaml.CBaseLoader):
            if isinstance(event, yaml.CollectionStartEvent):
                depth += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                depth -= 1
            if depth > MAX_DEPTH and event.start_mark:
                raise InputError(f"{self.path}:{event.start_mark.line + 1}: nested deeper than {MAX_DEPTH} levels")

    def _convert(self, node: yaml.Node, place: Place, depth: int = 0) -> object:
        self._lines.setdefault(place, node.start_mark.line + 1)
        self._parts += 1
        if depth > MAX_DEPTH or self._parts > MAX_PARTS:
            raise InputError(self.locate(place[:3], "aliases expand too far; does one refer to itself?"))
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        return None if node.value in ("", "~", "null") and not getattr(node, "style", None) else self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        key_lines: dict[str, int] = {}
        merged: list[yaml.Node] = []
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{self.path}:{line}: a key must be plain text; quote it")
            if self._scalar(key) in key_lines:
                raise InputError(
                    f"{self.path}:{line}: '{key.value}' is already on line {key_lines[key.value]}; remove one"
                )
            key_lines[key.value] = line
            if key.value == "<<":
                merged = value.value if isinstance(value, yaml.SequenceNode) else [value]
            else:
                self._lines.setdefault((*place, key.value), line)
                own[key.value] = self._convert(value, (*place, key.value), depth + 1)
        for source in merged:
            shared = self._convert(source, place, depth + 1)
            if not isinstance(shared, dict):
                raise InputError(f"{self.path}:{key_lines['<<']}: '<<' takes an alias of a mapping, such as *reactor")
            own = shared | own
        return own
