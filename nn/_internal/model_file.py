"""The JSON format of model files. Reading one never runs code from it."""

import json
import os
import reprlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import autodiff
from nn._internal.parameter_layout import MAX_WEIGHTS, validate_weight_count

type FilePath = str | os.PathLike[str]

MAX_MODEL_BYTES = 100_000_000  # far more than MAX_WEIGHTS need
_NAME_KEYS = ("feature_names", "class_names")
_FORMAT_1_KEYS = ("activations", "thetas")
_REQUIRED_KEYS = {"thetas": _FORMAT_1_KEYS, "weights": ("weights",)}
_OPTIONAL_KEYS = {"thetas": ("bias", *_NAME_KEYS), "weights": ("extra_weights", "example_shape", *_NAME_KEYS)}
_WRONG_READER_MESSAGES = {
    "thetas": "it holds named weights, not an MLP: build the model, then call model.load_weights(path)",
    "weights": "it holds a whole MLP, not named weights: read it with nn.load(path)",
}


@contextmanager
def prefix_errors(path: FilePath) -> Iterator[None]:
    """Start the message of an OSError or ValueError with the file's path."""
    try:
        yield
    except OSError as error:
        raise type(error)(f"{path}: {error.strerror or error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write_model(
    path: FilePath,
    content: dict[str, Any],
    feature_names: Sequence[str] | None,
    class_names: Sequence[str] | None,
) -> None:
    """Write `content` atomically, in the oldest format that can hold it."""
    if Path(path).suffix.lower() == ".mat":
        raise ValueError(f"cannot save {path}: networks are saved as JSON, so end the name in .json")
    names = dict(zip(_NAME_KEYS, (feature_names, class_names)))
    content = {key: list(map(str, items)) for key, items in names.items() if items is not None} | content
    content = {"format": 1 if tuple(content) == _FORMAT_1_KEYS else 2} | content
    entries = ",\n".join(f'  "{key}": {_format_entry(key, value)}' for key, value in content.items())
    autodiff.write_whole(path, f"{{\n{entries}\n}}\n".encode(errors="backslashreplace"))


def _format_entry(key: str, value: Any) -> str:
    """JSON with one row of Θ, or one named weight, to a line."""
    if key == "thetas":
        matrices = (",\n".join(f"      {json.dumps(row)}" for row in theta) for theta in value)
        return "[\n" + ",\n".join(f"    [\n{rows}\n    ]" for rows in matrices) + "\n  ]"
    if key.endswith("weights"):
        return json.dumps(value, ensure_ascii=False, indent=2).replace("\n", "\n  ")
    return json.dumps(value, ensure_ascii=False)


def read_model(path: FilePath, kind: str) -> dict[str, Any]:
    """The validated top-level entries of a file whose `kind` is "thetas" (an MLP) or "weights"."""
    path = Path(path).expanduser()
    if path.stat().st_size > MAX_MODEL_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_MODEL_BYTES // 10**6} MB for a model file")
    content = _parse_json(path.read_bytes())
    if not isinstance(content, _JsonObject):
        raise ValueError('expected a JSON object such as {"activations": […], "thetas": […]}')
    content = _JsonObject([(key.lower(), value) for key, value in content.items()])
    version = content.pop("format", 1)
    if type(version) not in (int, float):
        raise ValueError(f"format must be the number 1 or 2, but is {reprlib.repr(version)}")
    if version not in (1, 2):
        raise ValueError(f"it has format {version}, but this glassgrad reads formats 1 and 2: upgrade it")
    if kind not in content and ("thetas" in content or isinstance(content.get("weights"), dict)):
        raise ValueError(_WRONG_READER_MESSAGES[kind])
    valid_keys = (*_REQUIRED_KEYS[kind], *_OPTIONAL_KEYS[kind])
    if unknown_keys := sorted(set(content) - set(valid_keys)):
        raise ValueError(
            f"unknown key {reprlib.repr(unknown_keys[0])}: the keys are format, {', '.join(valid_keys)}"
        )
    if missing_keys := sorted(set(_REQUIRED_KEYS[kind]) - set(content)):
        raise ValueError(f"the key {missing_keys[0]!r} is missing")
    for key in content.keys() & {"thetas", "weights", "extra_weights"}:
        if isinstance(content[key], dict) == (key == "thetas"):
            expected = "a list of matrices" if key == "thetas" else "an object of names and numbers"
            raise ValueError(f"{key} must be {expected}")
    shape = content.get("example_shape", [])
    if not isinstance(shape, list) or not all(type(size) is int and size > 0 for size in shape):
        raise ValueError(f"example_shape must be a list of positive integers, but is {reprlib.repr(shape)}")
    return content | {key: _validate_name_list(content.get(key), key) for key in _NAME_KEYS}


def _validate_name_list(names: Any, key: str) -> tuple[str, ...] | None:
    if names is not None and not (
        isinstance(names, list) and all(type(name) in (str, int) for name in names)
    ):
        raise ValueError(f"{key} must be a list of strings, but is {reprlib.repr(names)}")
    return None if names is None else tuple(map(str, names))


class _JsonObject(dict[str, Any]):
    """A JSON object that rejects a repeated key."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        for key, value in pairs:
            if key in self:
                raise ValueError(f"the key {reprlib.repr(key)} appears twice")
            self[key] = value


def _parse_json(content: bytes) -> Any:
    # Commas separate the numbers, so counting them rejects an oversized model without parsing it. A model
    # within the limit has fewer than three to a weight, with its names and any zero bias column.
    if (comma_count := content.count(b",")) > 3 * MAX_WEIGHTS:
        validate_weight_count(comma_count, "it holds about")
    try:
        return json.loads(content, object_pairs_hook=_JsonObject)
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise ValueError("it is empty") from None
        context = " ".join(error.doc[max(0, error.pos - 12) : error.pos + 12].split())
        raise ValueError(
            f"not valid JSON at line {error.lineno}, column {error.colno}, near {context!r}: {error.msg} "
            "(JSON has no comments and no comma before ] or }, and writes numbers as in -0.5)"
        ) from None
    except UnicodeDecodeError, RecursionError:
        raise ValueError(
            "not a model file, which is JSON text in UTF-8 or has a name that ends in .mat"
        ) from None
