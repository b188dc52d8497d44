"""The worked examples that other people have published, by file name. Each names its source."""

import json
from pathlib import Path

CASES = {
    path.stem: json.loads(path.read_bytes())
    for path in sorted(Path(__file__).parents[1].glob("cases/*.json"))
}
