"""Writing the files that a test gives to `glassgrad check`."""

from pathlib import Path


def write_files(sources_by_path):
    for name, source in sources_by_path.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(source)
