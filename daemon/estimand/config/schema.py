"""The config's JSON Schema, for editors.

An editor types scalars as YAML 1.2 does, while the loader reads them all as text, so the schema allows both views.
"""

import json
import math
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from estimand.config.for_each import SECTIONS
from estimand.config.root import Config
from estimand.times import format_duration

MERGE_KEY = "<<"


class _EditorSchema(GenerateJsonSchema):
    schema_dialect = "http://json-schema.org/draft-07/schema#"  # the newest that every editor knows

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def str_schema(self, schema: core_schema.StringSchema) -> JsonSchemaValue:
        text = super().str_schema(schema)
        return text if "pattern" in text else text | {"type": ["string", "number", "boolean"]}

    def bool_schema(self, schema: core_schema.BoolSchema) -> JsonSchemaValue:
        return {"enum": [True, False, "yes", "no", "on", "off"]}

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        array = super().tuple_schema(schema)
        if "prefixItems" in array:
            array["items"] = array.pop("prefixItems")
        return array

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        """An editor offers the default as a completion, so it must be as one would write it."""
        field = super().default_schema(schema)
        default = field.pop("default", None)
        if isinstance(default, float) and math.isfinite(default) and "pattern" in field:
            default = format_duration(default)
        return field | {"default": default} if isinstance(default, str | int) and "format" not in field else field

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        section = super().model_schema(schema)
        section.pop("description", None)  # a class's docstring is for programmers
        section["properties"][MERGE_KEY] = {"description": "Take the keys of an anchored mapping, such as *reactor."}
        if required := section.pop("required", None):
            section |= {"if": {"required": [MERGE_KEY]}, "else": {"required": required}}
        return section


def schema_text() -> str:
    schema = Config.model_json_schema(ref_template="#/definitions/{model}", schema_generator=_EditorSchema)
    schema["definitions"] = definitions = schema.pop("$defs")
    # Under for_each an entry may be an override, which holds only the keys that differ.
    whole: dict[str, Any] = {}
    for section in SECTIONS:
        entry = definitions[schema["properties"][section]["additionalProperties"]["$ref"].rpartition("/")[2]]
        whole[section] = {"additionalProperties": {key: entry.pop(key) for key in ("if", "else") if key in entry}}
    whole["connections"]["additionalProperties"]["anyOf"] = [
        {"required": [key]} for key in ("url", "folder", MERGE_KEY)
    ]
    schema["allOf"] = [{"if": {"required": ["for_each"]}, "else": {"properties": whole}}]
    schema["anyOf"] = [{"required": [section]} for section in ("sensors", "advice")]
    heading = {"$schema": _EditorSchema.schema_dialect, "title": "estimand config"}
    return json.dumps(heading | schema | heading, indent=2) + "\n"
