"""The tuning file: {"format": 1, "devices": {device and driver: {problem: {parameter: value}}}}."""

import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import platformdirs

from armpy_core import InputError

FORMAT = 1

Results: TypeAlias = dict[str, dict[str, int]]


def default_file() -> Path:
    return Path(os.environ.get("ARMPY_TUNING") or platformdirs.user_data_path("armpy") / "tuning.json")


def read(path: Path) -> dict[str, Results]:
    """The results by device. A file that does not exist has none."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"the tuning file {path} is unreadable: {error}") from None
    if not (isinstance(content, dict) and isinstance(content.get("format"), int)):
        raise InputError(f"{path} is no tuning file: it has no whole number under 'format'")
    if content["format"] > FORMAT:
        raise InputError(f"the tuning file {path} has format {content['format']}: upgrade armpy-cl")
    devices = content.get("devices")
    if not (isinstance(devices, dict) and all(isinstance(results, dict) for results in devices.values())):
        raise InputError(f"the tuning file {path} has no results by device")
    return devices


def add(path: Path, device: str, results: Mapping[str, dict[str, int]]) -> None:
    """Readers see the file as it was, or with all of `results`."""
    path = path.resolve()
    devices = read(path)
    devices.setdefault(device, {}).update(results)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_text(json.dumps({"format": FORMAT, "devices": devices}, indent=1) + "\n")
            draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write the tuning file {path}: {error.strerror}") from None
