"""Write `reference.md` from the spec's schema: python docs/make_reference.py"""

import json
from pathlib import Path

from surgery import Spec

PAGE = Path(__file__).with_name("reference.md")
SECTIONS = {
    "Spec": "Top level",
    "ModelSource": "`model`",
    "MiniGpt4Parts": "`model.parts`",
    "Family": "`model.family`",
    "Evaluation": "`evaluate`",
    "Entities": "`entities`",
    "MaskStageConfig": "`mask`, of `prn`",
}


def list_choices(field):
    choices = field.get("enum", []) + field.get("items", {}).get("enum", [])
    return choices + [choice for option in field.get("anyOf", []) for choice in list_choices(option)]


def format_table(section):
    yield "| Field | Default | Description |\n|---|---|---|"
    for name, field in section["properties"].items():
        if name == "method":
            continue
        default = field.get("default")
        default_cell = "required" if name in section.get("required", []) else ""
        if default not in (None, []) and not isinstance(default, dict):
            default_cell = f"`{default if isinstance(default, str) else json.dumps(default)}`"
        description = " ".join(field.get("description", "").split())
        values = ", ".join(f"`{choice}`" for choice in list_choices(field))
        if values:
            description = f"{description} Values: {values}.".lstrip()
        yield f"| `{name}` | {default_cell} | {description} |"


def build_reference():
    schema = Spec.model_json_schema()
    definitions = schema["$defs"] | {"Spec": schema}
    methods = schema["properties"]["edits"]["items"]["discriminator"]["mapping"]
    titles = SECTIONS | {
        reference.rpartition("/")[2]: f"`method: {name}`" for name, reference in methods.items()
    }
    parts = ["# Spec reference", "Generated from the schema by `python docs/make_reference.py`."]
    for name, title in titles.items():
        parts += [f"## {title}", "\n".join(format_table(definitions[name]))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_reference(), encoding="utf-8")
