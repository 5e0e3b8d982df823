import json
from dataclasses import dataclass

import onnx
import pytest
from onnx_reader.oracle import parsed

from armpy_core.cli import main


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code in (0, 1), self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def armpy(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder. A text is split at its spaces, and further arguments are not."""
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        code = main([*command.split(), *map(str, more)])
        return Finished(code, *capsys.readouterr())

    return run


@pytest.fixture
def save(tmp_path):
    def write(model, name="m.onnx"):
        onnx.save(parsed(model) if isinstance(model, str) else model, tmp_path / name)

    return write
