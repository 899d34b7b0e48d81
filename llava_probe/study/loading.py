"""Reading a study file, and saying what is wrong with one."""

import re
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from llava_probe.errors import InputError, did_you_mean
from llava_probe.study.analysis import BUILT_IN_SURVEY, NO_SURVEY
from llava_probe.study.schema import Study
from llava_probe.study.stimuli import BUILT_IN_FACES, DATASET_PREFIX

PAPER = "llava"
Source = Study | str | Path  # a study, its file, or a built-in name
_PACKAGE = Path(__file__).parents[1]
# A wheel carries configs/ inside the package; in a clone it stands beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

Schema = TypeVar("Schema", bound=BaseModel)


def load_study(source: str | Path) -> Study:
    """Read a study from a TOML file, or by its built-in name."""
    path = _locate(str(source), Path())
    keys = {"name": as_name(path.stem)} | _read_with_bases(path, ())
    return validate(Study, keys, path.name)


def as_name(words: str) -> str:
    return re.sub(r"[^\w.-]+", "-", words).lstrip(".-") or "study"


def as_study(source: Source) -> Study:
    return source if isinstance(source, Study) else load_study(source)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path.name} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path.name} is not valid TOML: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def validate(schema: type[Schema], keys: dict[str, Any], origin: str) -> Schema:
    """Check `keys`, and name every fault at once."""
    try:
        return schema.model_validate(keys)
    except ValidationError as error:
        faults = (f"{origin}: {_describe(fault, schema)}" for fault in error.errors())
        raise InputError("\n".join(faults)) from None


def _describe(fault: Any, schema: type[BaseModel]) -> str:
    where = ".".join(str(part + 1 if isinstance(part, int) else part) for part in fault["loc"])
    match fault["type"]:
        case "extra_forbidden":
            key, json_schema = fault["loc"][-1], schema.model_json_schema()
            tables = [json_schema, *json_schema.get("$defs", {}).values()]
            known = {name for table in tables for name in table.get("properties", ())}
            if key.isdigit():
                return f'unknown key "{where}". Put a name that holds a dot in quotes.'
            if key in known:
                return f'unknown key "{where}". "{key}" belongs under another heading.'
            return f'unknown key "{where}".{did_you_mean(key, known)}'
        case "missing":
            return f'"{where}" is missing.'
        case "value_error":
            return ": ".join(filter(None, [where, str(fault["ctx"]["error"])]))
        case "string_pattern_mismatch":
            return f"{where} = {fault['input']!r}: use only letters, digits, '_', '-' and '.'."
    return f"{where} = {fault['input']!r}: {fault['msg']}."


def _locate(source: str, folder: Path) -> Path:
    built_in = {path.stem: path for path in sorted(CONFIGS.glob("*.toml"))}
    if source in built_in:
        return built_in[source]
    path = folder / Path(source).expanduser()
    if not path.is_file():
        raise InputError(
            f'"{source}" is neither a study file nor a built-in study ({", ".join(built_in)}).'
            + did_you_mean(source, built_in)
        )
    return path.resolve()


def _read_with_bases(path: Path, seen: tuple[Path, ...]) -> dict[str, Any]:
    """The file's top-level keys, over those of the study that it extends."""
    if path in seen:
        raise InputError(f'{path.name} extends itself. Remove one "extends" from the loop.')
    keys = read_toml(path)
    _anchor_paths(keys, path.parent)
    coding = keys.get("coding")
    if isinstance(coding, dict) and "judge" not in coding and {"judges", "exam"} & coding.keys():
        raise InputError(
            f'{path.name}: [coding] has settings for a judge, but no "judge". Name one: a section '
            "replaces that of an extended study whole."
        )
    if "extends" not in keys:
        return keys
    base = _read_with_bases(_locate(str(keys.pop("extends")), path.parent), (*seen, path))
    base.pop("name", None)
    return base | keys


def _anchor_paths(keys: dict[str, Any], folder: Path) -> None:
    """Make the paths in a study relative to its file, not to where the command was typed."""
    models = keys["models"] if isinstance(keys.get("models"), list) else []
    places = [(keys.get("faces"), key) for key in ("source", "images")]
    places += [(keys.get("ad"), key) for key in ("template", "font")]
    places += [(keys.get("scale"), "lexicon"), *((model, "id") for model in models)]
    if isinstance(analysis := keys.get("analysis"), dict):
        places += [(analysis, "ratings"), (analysis.get("survey"), "source")]
    if isinstance(coding := keys.get("coding"), dict):
        places += [(coding, "exam"), (coding.get("judge"), "id")]
    for table, key in places:
        if not (isinstance(table, dict) and isinstance(value := table.get(key), str) and value):
            continue
        prefix = DATASET_PREFIX if value.startswith(DATASET_PREFIX) else ""
        path = folder / Path(value.removeprefix(prefix).replace("\\", "/")).expanduser()
        if key == "id" or prefix:
            is_path = path.is_dir()  # Or else a name on the hub.
        elif key == "lexicon":
            is_path = bool(path.suffix)  # Or else a built-in name.
        else:
            is_path = key != "source" or value not in (*BUILT_IN_FACES, BUILT_IN_SURVEY, NO_SURVEY)
        if is_path:
            table[key] = f"{prefix}{path}"
