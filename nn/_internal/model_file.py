"""The JSON format of model files. Reading one never runs code from it."""

import json
import os
import reprlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import autodiff
from nn._internal.parameter_layout import MAX_WEIGHTS, validate_weight_count

type FilePath = str | os.PathLike[str]

MAX_MODEL_BYTES = 100_000_000  # far more than MAX_WEIGHTS need
_NAME_KEYS = ("feature_names", "class_names")
_REQUIRED_KEYS = {"thetas": ("activations", "thetas"), "weights": ("weights",)}
_OPTIONAL_KEYS = {"thetas": ("bias", *_NAME_KEYS), "weights": ("extra_weights", "example_shape", *_NAME_KEYS)}
_SCHEMA: dict[str, tuple[str, type, tuple[type, ...]]] = {  # a description, the type, and those of the items
    "thetas": ("a list of matrices, in layer order", list, ()),
    "activations": ("a list with one name for each of the thetas", list, (str,)),
    "bias": ("true or false", bool, ()),
    "example_shape": ("a list of integers", list, (int,)),
    **dict.fromkeys(_NAME_KEYS, ("a list of strings", list, (str, int))),
    **dict.fromkeys(("weights", "extra_weights"), ("an object of names and numbers", dict, ())),
}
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
    needs_format_3: bool = False,
) -> None:
    """Write `content` atomically, in the oldest format that can hold it."""
    if Path(path).suffix.lower() == ".mat":
        raise ValueError(f"cannot save {path}: networks are saved as JSON, so end the name in .json")
    names = dict(zip(_NAME_KEYS, (feature_names, class_names)))
    content = {key: list(map(str, items)) for key, items in names.items() if items is not None} | content
    version = 3 if needs_format_3 else 1 if tuple(content) == _REQUIRED_KEYS["thetas"] else 2
    content = {"format": version} | content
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
    if (version := content.pop("format", 1)) not in (1, 2, 3):
        raise ValueError(f"it has format {reprlib.repr(version)}, but this version reads the numbers 1 to 3")
    if kind not in content and ("thetas" in content or isinstance(content.get("weights"), dict)):
        raise ValueError(_WRONG_READER_MESSAGES[kind])
    valid_keys = (*_REQUIRED_KEYS[kind], *_OPTIONAL_KEYS[kind])
    content = {key: value for key, value in content.items() if value is not None}
    for key, value in content.items():
        if key not in valid_keys:
            raise ValueError(f"unknown key {reprlib.repr(key)}: the keys are format, {', '.join(valid_keys)}")
        description, value_type, item_types = _SCHEMA[key]
        if type(value) is not value_type or (item_types and any(type(x) not in item_types for x in value)):  # type: ignore[attr-defined]
            raise ValueError(f"{key} must be {description}, but is {reprlib.repr(value)}")
    if missing_keys := sorted(set(_REQUIRED_KEYS[kind]) - set(content)):
        raise ValueError(f"the key {missing_keys[0]!r} is missing")
    names = {key: tuple(map(str, content[key])) if key in content else None for key in _NAME_KEYS}
    return content | names | {"format": version}


def _make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(content := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {reprlib.repr(key)} appears twice")
    return content


def _parse_json(text: bytes) -> dict[str, Any]:
    """A JSON object, with its keys in lower case."""
    # Counting commas rejects an oversized model unparsed: one within the limit has under three to a weight.
    if (comma_count := text.count(b",")) > 3 * MAX_WEIGHTS:
        validate_weight_count(comma_count, "it holds about")
    try:
        content = json.loads(text, object_pairs_hook=_make_object)
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ValueError(
            f"not valid JSON, which has no comments and writes numbers as in -0.5: {error}"
        ) from None
    if not isinstance(content, dict):
        raise ValueError('expected a JSON object such as {"activations": […], "thetas": […]}')
    return _make_object([(key.lower(), value) for key, value in content.items()])
