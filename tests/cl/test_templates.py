"""What every template must keep to, whatever the driver at hand forgives."""

import re
import shutil
from pathlib import Path

import armpy_cl
import pytest
from armpy_cl.device import sources
from armpy_cl.device.limits import NEVER_SLICED

TEMPLATES = sorted((Path(armpy_cl.__file__).parent / "templates").rglob("*.cl*"))
# OpenCL C reserves these without defining them, or defines them only from version 2.0 on.
RESERVED = re.compile(
    r"\b(?:quad\d*|bool\d+|complex|imaginary|(?:float|double)\d+x\d+|long long|long double|ulong long"
    r"|pipe|generic|uniform|queue_t|ndrange_t|clk_event_t|reserve_id_t)\b"
)


def code_of(path):
    return re.sub(r"\{#.*?#\}|//[^\n]*", "", path.read_text("utf-8"), flags=re.DOTALL)


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
def test_no_reserved_word(path):
    assert not RESERVED.findall(code_of(path))


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.name)
def test_a_kernel_that_may_be_sliced_does_not_ask_for_its_range(path):
    if re.search("get_global_size|get_num_groups", code_of(path)):
        assert path.name.partition(".")[0] in NEVER_SLICED


def test_an_edit_to_any_template_renames_every_kernel(tmp_path, monkeypatch):
    """Or the store would hand out binaries of the earlier text."""
    names = {sources.name_of("map", 1), sources.name_of("map", 2)}
    folder = shutil.copytree(TEMPLATES[0].parent, tmp_path / "templates")
    monkeypatch.setattr(sources, "_PACKAGE", tmp_path)
    monkeypatch.setattr(sources, "_templates_digest", sources._templates_digest.__wrapped__)
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes() + b" ")
        names.add(sources.name_of("map", 1))
    assert len(names) == 2 + len(TEMPLATES)
