import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from armpy_cl.codegen.kernel import Kernel
from armpy_cl.device.network import ClDevice
from armpy_cl.fusion import rewrite
from armpy_cl.kernels import launches_of, product_cpu, product_registers
from armpy_cl.kernels.matmul import PRODUCTS
from armpy_cl.kernels.product_cpu import Tile
from armpy_cl.profiles import entry_of
from armpy_cl.target import Target
from armpy_cl.tuning import fitting, store
from armpy_cl.tuning.samples import Samples, all_samples
from armpy_cl.tuning.trial import Trials

import armpy_core as armpy
from armpy_core import tools
from armpy_core.cli import main

GOOD, OTHER = Tile(4, 1), Tile(2, 1)


@pytest.fixture
def graph(normal, monkeypatch):
    monkeypatch.setattr(product_cpu, "_tiles", lambda *_: [GOOD, OTHER])
    b = armpy.GraphBuilder()
    return b.build({"y": b.matmul(b.input("x", (24, 16)), normal(16, 16))})


@pytest.fixture
def other_is_quicker(monkeypatch):
    def measure(_, workload):
        return dict(workload.compiled[0].launch.source.settings)["tile_rows"] * 1e-3

    monkeypatch.setattr("armpy_cl.device.queue.Queue.measure", measure)


def load(graph, path):
    return armpy.load(graph, ["cl"], {"cl": {"schedule": "cpu", "tuning": path}})


def rows_used(graph, path, sources_used):
    load(graph, path).close()
    return dict(sources_used[-1].settings)["tile_rows"]


def tuned(graph, path):
    return tools.tune(load(graph, path), seconds=60)["cl"]


def test_results_are_kept_and_used_wherever_the_file_goes(graph, other_is_quicker, tmp_path, sources_used):
    path = tmp_path / "new folder" / "tuning.json"
    assert rows_used(graph, path, sources_used) == 4
    assert not path.parent.exists()
    report = tuned(graph, path)
    assert report["kernel ms tuned"] < report["kernel ms untuned"]
    assert list(path.parent.iterdir()) == [path]
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "copy.json").write_text(path.read_text(), encoding, newline="\r\n")
        assert rows_used(graph, tmp_path / "copy.json", sources_used) == 2
    assert rows_used(graph, False, sources_used) == 4


def test_format_1_opens_and_other_devices_keep_their_results(graph, other_is_quicker, tmp_path, sources_used):
    path, device = tmp_path / "tuning.json", load(graph, False).backends["cl"]
    results = {"product float32 1x32x16 over 1x16 in vectors": {"tile_rows": 2, "vectors": 1}}
    path.write_text(json.dumps({"format": 1, "devices": {"another": results}}))
    assert rows_used(graph, path, sources_used) == 4
    tuned(graph, path)
    assert json.loads(path.read_text()) == {"format": 1, "devices": {"another": results, device: results}}


def test_a_quick_candidate_with_a_wrong_result_is_rejected(graph, other_is_quicker, tmp_path, monkeypatch):
    launch = Kernel.launch

    def skipping_work(self, template, groups, **settings):
        return launch(self, template, (1, 1) if settings["tile_rows"] == 2 else groups, **settings)

    monkeypatch.setattr(Kernel, "launch", skipping_work)
    report = tuned(graph, tmp_path / "tuning.json")
    assert (report["candidates tried"], report["candidates rejected"]) == (1, 1)
    assert json.loads((tmp_path / "tuning.json").read_text())["devices"] == {report["device"]: {}}


def test_parameters_that_are_no_candidate_never_reach_a_kernel(graph, tmp_path, sources_used):
    path, device = tmp_path / "tuning.json", load(graph, False).backends["cl"]
    results = {"product float32 1x32x16 over 1x16 in vectors": {"tile_rows": "2; }", "vectors": 1}}
    path.write_text(json.dumps({"format": 1, "devices": {device: results}}))
    assert rows_used(graph, path, sources_used) == 4


@pytest.mark.parametrize(
    "text", ["", '{"format": 1, "dev', "[]", '{"format": 1}', '{"format": 2, "devices": {}}']
)
def test_a_bad_file_is_named_and_left_alone(text, graph, tmp_path):
    path = tmp_path / "tuning.json"
    path.write_text(text)
    with pytest.warns(UserWarning, match="running untuned.*tuning.json"):
        net = load(graph, path)
    assert not net.run({"x": np.zeros((24, 16), np.float32)})["y"].any()
    with pytest.raises(armpy.ArmpyError, match=r"tuning\.json"):
        tools.tune(net)
    assert path.read_text() == text


def test_the_draft_of_a_killed_tuner_goes_with_the_next_results(tmp_path):
    killed = "import os; os.replace = lambda *_: os._exit(9); from armpy_cl.tuning import store; import sys"
    killed += "; store.add(store.Path(sys.argv[1]), 'device', {})"
    path = tmp_path / "tuning[1].json"
    assert subprocess.run([sys.executable, "-c", killed, path]).returncode == 9
    assert len(list(tmp_path.iterdir())) == 1
    store.add(path, "device", {})
    assert list(tmp_path.iterdir()) == [path]


def variants_used(graph, path, monkeypatch):
    used, program = [], ClDevice.program
    with monkeypatch.context() as patch:
        patch.setattr(ClDevice, "program", lambda self, each: used.append(each) or program(self, each))
        armpy.load(graph, ["cl"], {"cl": {"profile": "generic", "tuning": path}}).close()
    return [(launch.variant, launch.group_size) for launch in used]


@pytest.fixture
def times(monkeypatch, graph):
    """A launch takes as long as this says of its variant, and the one sample is `graph`."""
    by_variant = {"registers": 3e-3, "images": 1e-3}

    def measure(_, workload):
        launch = workload.compiled[0].launch
        return by_variant.get(launch.variant, 1) / (2 if launch.group_size == 32 else 1)

    monkeypatch.setattr("armpy_cl.device.queue.Queue.measure", measure)
    monkeypatch.setattr(fitting, "all_samples", lambda: [Samples(PRODUCTS, np.dtype(np.float32), [graph])])
    monkeypatch.setattr(
        product_registers, "_tiles", lambda sizes, _: [product_registers.Tile(2, 4, 4, 1, sizes[0])]
    )
    monkeypatch.setattr(fitting, "ALTERNATIVES", {"threads": (32, 64)})
    return by_variant


def fit(path, capsys, *more):
    options = ["cl.profile=generic", "cl.without=tiles,subgroups", f"cl.tuning={path}"]
    assert main(["tune", "--json", "-b", "cl", *(f"-O{option}" for option in options), *more]) == 0
    return json.loads(capsys.readouterr().out)["cl"]


def test_a_model_is_tuned_across_variants(graph, times, tmp_path, monkeypatch):
    path = tmp_path / "tuning.json"
    options = {"profile": "generic", "without": ["tiles", "subgroups"], "tuning": path}
    assert variants_used(graph, path, monkeypatch) == [("registers", 64)]
    tools.tune(armpy.load(graph, ["cl"], {"cl": options}))
    assert variants_used(graph, path, monkeypatch) == [("images", 64)]


def test_with_no_model_the_profile_is_fitted_and_serves_other_shapes(times, tmp_path, capsys, monkeypatch):
    path, b = tmp_path / "tuning.json", armpy.GraphBuilder()
    report = fit(path, capsys)
    assert (report["result"], report["threads"]) == ("complete", 32)
    assert report["product of float32"] == "images 0.17, registers 0.50"
    other = b.build({"y": b.matmul(b.input("x", (100, 32)), np.ones((32, 48), np.float32))})
    assert variants_used(other, path, monkeypatch) == [("images", 32)]


def test_a_fit_leaves_out_a_quick_variant_that_is_wrong(graph, times, tmp_path, capsys, monkeypatch):
    image = ClDevice._image

    def damaged(self, value, dtype):
        return image(self, value + (value.shape == (16, 16)), dtype)

    monkeypatch.setattr(ClDevice, "_image", damaged)
    report = fit(tmp_path / "tuning.json", capsys)
    assert report["product of float32"] == "registers 0.50"
    assert report["candidates rejected"]


@pytest.mark.parametrize("with_model", [False, True])
def test_a_preferred_variant_that_fails_is_tuned_away(
    with_model, graph, times, tmp_path, capsys, monkeypatch
):
    path, program = tmp_path / "tuning.json", ClDevice.program

    def choosy(self, launch):
        if launch.variant == "registers":
            raise armpy.BackendError("not built")
        return program(self, launch)

    monkeypatch.setattr(ClDevice, "program", choosy)
    if with_model:
        options = {"profile": "generic", "without": ["tiles", "subgroups"], "tuning": path}
        with pytest.warns(armpy.FallbackWarning, match="not built"):
            tools.tune(armpy.load(graph, ["cl"], {"cl": options}))
    else:
        assert fit(path, capsys)["result"] == "complete"
    assert [variant for variant, _ in variants_used(graph, path, monkeypatch)] == ["images"]


def test_a_fit_that_runs_out_of_time_says_so_and_spoils_no_earlier_one(times, tmp_path, capsys):
    path = tmp_path / "tuning.json"
    fit(path, capsys)
    earlier = path.read_text()
    assert fit(path, capsys, "--seconds", "1e-9")["result"].startswith("unfinished")
    assert path.read_text() == earlier


@pytest.mark.parametrize("half_storage", [False, True])
def test_the_samples_have_work_for_every_variant(half_storage):
    target = Target(False, 16, 16, 4, 256, 32 << 10, half_storage=half_storage, largest_image=8192)
    target = replace(target, half_arithmetic=half_storage)
    target = replace(target, passes_probe=lambda _: True)
    kinds = list(all_samples())
    unused = {(family.name, x.name) for family, _, _ in kinds for x in family.variants if not x.cpu_schedule}
    for family, dtype, graphs in kinds:
        for variant in family.variants:
            # For all families, since activations are kept in bytes only where products take them so.
            entries = [entry_of(target.profile, each.family.kind(dtype, target)) for each in kinds]
            forced = target.with_tuned({entry: {variant.name: 0} for entry in entries})
            nodes = [node for graph in graphs for node in rewrite(graph, forced).nodes]
            unused -= {(family.name, x.variant) for node in nodes for x in launches_of(node, forced)}
    only_in_float16 = {"halves", "halves_in_images", "matrix_units", "warpgroups"}
    only_in_float32 = {("attention", "tiles"), ("attention", "split_floats"), ("product", "split_floats")}
    if half_storage:
        assert unused == only_in_float32
    else:
        assert {name for _, name in unused} == only_in_float16


def test_trials_free_what_lay_between_their_kernels(normal):
    b = armpy.GraphBuilder()
    x = b.input("x", (4, 8))
    y = b.matmul(b.matmul(x, normal(8, 8)), normal(8, 8))
    graph = b.build({"y": y})
    with armpy.load(graph, ["cl"], {"cl": {"device": "cpu"}}) as net:
        device = net._runner.backends[0].device
        trials = Trials(device, [x], [y], lambda target: rewrite(graph, target).nodes)
        blocks = len(trials._queue._in_host_memory)
        assert trials.untuned_seconds()
        assert len(trials._queue._in_host_memory) == blocks
