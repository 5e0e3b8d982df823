"""How the drop-ins load a network: on the backends that the call names, or else those of `install`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from armpy_core import Network, TensorInfo, load
from armpy_core._defaults import FLOAT32, Unnamed
from armpy_core.readers.model import Model


@dataclass(frozen=True)
class Choice:
    """Where and how to run: the arguments of `armpy.load` that have these names."""

    backends: Sequence[str | object] | None = None
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    precision: str = FLOAT32

    def load(self, model: Model, **arguments: Any) -> Network:
        return load(cast(Any, model), self.backends, self.options, self.precision, **arguments)

    def usable_backends(self) -> list[str]:
        """The names of those that a network would get, in its order."""
        # With a symbolic size, loading compiles nothing.
        passed_through = {"x": TensorInfo(("n",), "float32")}
        with self.load(Model(passed_through, passed_through, {}, [])) as network:
            return list(network.backends)

    def with_thread_limit(self, threads: int | None) -> Choice:
        """A limit among the options goes first. Both runtimes take 0 or -1 for no limit."""
        if threads is None or threads < 1:
            return self
        limits = {name: {"thread_limit": int(threads)} for name in self.usable_backends()}
        return replace(self, options=_merged(limits, self.options))


@dataclass
class Use:
    """What became of a model that a program gave to a drop-in. `backends` is empty until it has loaded."""

    label: str
    backends: Mapping[str, str] = field(default_factory=dict)
    runs: int = 0
    # Those that the first backend had no part in, by where and why.
    runs_elsewhere: Counter[str] = field(default_factory=Counter)

    def count_run(self, network: Network) -> None:
        """Call after each. A stand-in that is still serving has served this one."""
        self.runs += 1
        if network.on_host_because:
            self.runs_elsewhere["the host, which is quicker for so small a model"] += 1
        elif stand_in := network.stand_in:
            self.runs_elsewhere[f"{stand_in}, standing in during compiling"] += 1


# One for each call of `install` that is not yet undone. The last counts.
installed: list[Choice] = []
# Each of these lists is told of every model. `armpy exec` adds one.
watchers: list[list[Use]] = []


def choose(
    backends: Sequence[str | object] | None = None,
    options: Mapping[str, Mapping[str, Any]] | None = None,
    precision: str = FLOAT32,
) -> Choice:
    default = installed[-1] if installed else Choice()
    inherited = {name: x for name, x in default.options.items() if backends is None or name in backends}
    return Choice(
        default.backends if backends is None else backends,
        _merged(inherited, options or {}),
        default.precision if isinstance(precision, Unnamed) else precision,
    )


def new_use(source: object) -> Use:
    is_path = isinstance(source, str | os.PathLike)
    use = Use(str(source) if is_path else "(a model in memory)")
    for uses in watchers:
        uses.append(use)
    return use


def _merged(
    earlier: Mapping[str, Mapping[str, Any]], later: Mapping[str, Mapping[str, Any]]
) -> Mapping[str, Mapping[str, Any]]:
    if not earlier:
        return later
    return {name: {**earlier.get(name, {}), **later.get(name, {})} for name in {**earlier, **later}}
