from armpy_core.testing import check, load_case

report = check("ref", keywords=["conv2d/*depthwise"])  # a name, or a module or object with hooks
assert report.ok, str(report)  # .passed, .declined and .failed are lists of Result
graph, inputs = load_case(report.passed[0].name)  # for armpy_core.load and net.run
