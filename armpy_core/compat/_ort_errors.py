"""ONNX Runtime's exception classes. Those that the drop-in raises are armpy's errors too."""

from armpy_core.compat._errors import BadArgument
from armpy_core.errors import ArmpyError, BackendError, InputError, ModelError, UnsupportedError

__all__ = [
    "DeviceReset",
    "EPFail",
    "EngineError",
    "Fail",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "ModelLoadCanceled",
    "ModelLoaded",
    "ModelRequiresCompilation",
    "NoModel",
    "NoSuchFile",
    "NotFound",
    "NotImplemented",
    "RuntimeException",
]


class Fail(ArmpyError):
    """The base of the others here: ONNX Runtime raises it for some faults of every kind."""


class InvalidArgument(Fail, BadArgument):
    pass


class NoSuchFile(Fail, ModelError):
    pass


class InvalidGraph(Fail, ModelError):
    pass


class InvalidProtobuf(InvalidGraph):
    """Reading a file also checks its graph, so this stands for either fault."""


class NotImplemented(Fail, UnsupportedError):
    pass


class EPFail(Fail, BackendError):
    pass


class RuntimeException(Fail, ModelError):
    pass


# Libraries name these in `except` clauses. Nothing here raises them.
class DeviceReset(Fail): ...


class EngineError(Fail): ...


class ModelLoadCanceled(Fail): ...


class ModelLoaded(Fail): ...


class ModelRequiresCompilation(Fail): ...


class NoModel(Fail): ...


class NotFound(Fail): ...


def translated(error: ArmpyError, for_model_error: type[Fail]) -> ArmpyError:
    """The same error, of the class that ONNX Runtime would raise."""
    kinds: dict[type[ArmpyError], type[Fail]] = {
        InputError: InvalidArgument,
        ModelError: for_model_error,
        UnsupportedError: NotImplemented,
        BackendError: EPFail,
    }
    kind = next((theirs for ours, theirs in kinds.items() if isinstance(error, ours)), None)
    return kind(str(error)) if kind else error
