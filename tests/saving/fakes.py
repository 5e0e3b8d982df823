"""A backend with a compiler, which is as costly as a test needs to see."""

from armpy_core.backend import BackendInfo, Device, HostWorkload, hookimpl, numpy_function


class Compiling:
    """Keeps a "binary" for each operator and shape. As a plugin object it has no store on disk."""

    def __init__(self, device="chip", driver="1"):
        self.device, self.driver, self.compiled = device, driver, []

    @hookimpl
    def armpy_backend(self):
        return BackendInfo("compiling", 2)

    @hookimpl
    def armpy_open(self):
        return Device(self.device, driver=self.driver)

    @hookimpl
    def armpy_supports(self, node):
        return True if numpy_function(node) else "it is too heavy"

    @hookimpl
    def armpy_create_workload(self, device, node, inputs, outputs):
        key = f"{node.op} {node.output.shape}"
        if device.stored(key) != key.encode():
            self.compiled.append(key)
            device.store(key, key.encode())
        return HostWorkload(device, node, numpy_function(node), inputs, outputs)
