"""The parts that an author builds a backend from."""

import inspect
import re
from pathlib import Path

import numpy as np
import pytest

import armpy_core as armpy
import armpy_core.backend
from armpy_core.backend import BackendInfo, HostWorkload, fuse, hookimpl, hooks, register
from armpy_core.backend.opened import open_plugin
from armpy_core.testing import check

X = np.arange(3, dtype=np.float32)


class Adder:
    def __init__(self, name="adder"):
        self.name = name

    @hookimpl
    def armpy_backend(self):
        return BackendInfo(self.name, 1)

    @hookimpl
    def armpy_supports(self, node):
        # NumPy's True, as `np.all` gives it.
        return np.all([node.op == "add", node.output.dtype == np.float32])

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        return HostWorkload(device, node, np.add, inputs, outputs)


def two_sums():
    b = armpy.GraphBuilder()
    first = b.add(b.input("x", [3]), 1)
    return b.build({"first": first, "second": b.add(first, 2)})


def test_a_backend_registered_in_code_works_by_name_until_it_is_removed():
    unregister = register(Adder())
    try:
        with pytest.raises(armpy.BackendError, match="taken"):
            register(Adder())
        with armpy.load(two_sums(), ["adder"]) as net:
            np.testing.assert_array_equal(net.run({"x": X})["second"], X + 3)
        assert check("adder", keywords=["add/float32"]).ok
    finally:
        unregister()
    with pytest.raises(armpy.BackendError, match="no backend 'adder'"):
        armpy.load(two_sums(), ["adder"])


@pytest.mark.parametrize("name", ["ref", "", "a:b", "a b", "3d", "a.b", None])
def test_a_taken_or_odd_name_cannot_be_registered(name):
    with pytest.raises(armpy.BackendError, match="name"):
        register(Adder(name))


def test_a_fused_node_may_have_two_outputs_and_leave_out_constants():
    class Fusing(Adder):
        @hookimpl
        def armpy_rewrite(self, graph):
            outputs, inputs = list(graph.outputs.values()), list(graph.inputs.values())
            return graph.replace([fuse("both", graph.nodes, outputs=outputs, inputs=inputs)])

        @hookimpl
        def armpy_create_workload(self, device, node, inputs, outputs):
            return HostWorkload(device, node, lambda x: (x + 1, x + 3), inputs, outputs)

    with armpy.load(two_sums(), [Fusing()]) as net:
        np.testing.assert_array_equal(list(net.run({"x": X}).values()), [X + 1, X + 3])


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
def test_a_host_workload_takes_a_list_of_one_result(shape):
    class Listing(Adder):
        @hookimpl
        def armpy_create_workload(self, device, node, inputs, outputs):
            return HostWorkload(device, node, lambda x, c: [x + c], inputs, outputs)

    b = armpy.GraphBuilder()
    with armpy.load(b.build({"y": b.add(b.input("x", shape), 1)}), [Listing()]) as net:
        np.testing.assert_array_equal(net.run({"x": np.ones(shape, np.float32)})["y"], np.full(shape, 2))


def test_a_fused_node_needs_every_input_that_is_computed():
    with pytest.raises(ValueError, match="lack"):
        fuse("both", two_sums().nodes, inputs=[])


def test_host_workloads_and_the_backend_prepare_constants_apart():
    class Preparing(Adder):
        @hookimpl
        def armpy_create_workload(self, device, node, inputs, outputs):
            negated = device.prepared(node.inputs[1], np.negative, "negated")
            return HostWorkload(device, node, lambda x, c: x + (c - negated) / 2, inputs, outputs)

    with armpy.load(two_sums(), [Preparing()]) as net:
        np.testing.assert_array_equal(net.run({"x": X})["second"], X + 3)


def test_the_hook_reference_has_every_hook_and_every_public_name():
    page = (Path(__file__).parents[2] / "docs" / "hooks.md").read_text()
    specified = {
        f"{name}({', '.join(inspect.signature(function).parameters)})"
        for name, function in vars(hooks).items()
        if name.startswith("armpy_")
    }
    assert set(re.findall(r"^### `(armpy_.*)`$", page, re.MULTILINE)) == specified
    assert [name for name in armpy_core.backend.__all__ if not re.search(rf"`@?{name}\b", page)] == []


def test_an_edit_or_a_new_version_of_a_backend_gets_none_of_its_stored_bytes(site, tmp_path, monkeypatch):
    def finds_then_stores():
        site.forget()
        device = open_plugin("edited").device
        found = device.stored("key")
        device.store("key", b"bytes")
        return bool(found)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    site.add("edited")
    assert [finds_then_stores(), finds_then_stores()] == [False, True]
    for path in (site.folder / "armpy_edited.py", *site.folder.glob("*/METADATA")):
        path.write_text(path.read_text().replace("np.negative", "np.positive").replace("1.2.3", "1.2.4"))
        assert [finds_then_stores(), finds_then_stores()] == [False, True]
