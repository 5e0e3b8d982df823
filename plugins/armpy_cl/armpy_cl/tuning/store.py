"""The tuning file: {"format": 1, "devices": {device and driver: {problem: {parameter: value}}}}."""

import glob
import json
import os
from collections.abc import Mapping
from contextlib import suppress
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
        while not _replace(path, json.dumps({"format": FORMAT, "devices": devices}, indent=1) + "\n"):
            pass
        # What a killed tuner left. One that is writing just now starts again.
        for draft in path.parent.glob(f".{glob.escape(path.name)}.*.draft"):
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write the tuning file {path}: {error.strerror}") from None


def _replace(path: Path, text: str) -> bool:
    """False if another tuner has removed the draft."""
    draft = path.with_name(f".{path.name}.{os.urandom(8).hex()}.draft")
    try:
        draft.write_text(text)
        with suppress(FileNotFoundError):
            draft.replace(path)
            return True
    finally:
        draft.unlink(missing_ok=True)
    return False
