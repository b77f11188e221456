"""How our numba kernels are compiled and cached."""

import functools
import inspect
import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.cpython.unsafe.numbers import trailing_zeros as _trailing_zeros
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}

trailing_zeros: Callable[[Any], int] = _trailing_zeros

log = logging.getLogger(__name__)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk.

    Kernels allocate nothing: the caller passes every array. That spares them reference
    counting, which would otherwise cost more than the work itself.
    """
    package = Path(inspect.getfile(function)).parent
    users_folder = numba.config.CACHE_DIR
    # numba notices edits to a kernel's own file only, not to the steps that it calls.
    numba.config.CACHE_DIR = str(Path(users_folder or package / "__pycache__", _digest(package)))
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    # Where no folder at all can be written, each run compiles.
    with suppress(RuntimeError):
        compiled._cache = _QuickCache(function)
    numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a function that only kernels call: those of its package or, at the top level, any."""
    # Unlike njit, this does not compile anew for each constant that is passed.
    return cast(Function, register_jitable(**_OPTIONS)(function))


@functools.cache
def _digest(package: Path) -> str:
    paths = [*sorted(package.glob("*.py")), *sorted(Path(__file__).parent.glob("*.py"))]
    sources = (path.read_bytes() for path in paths)
    compiled = b"".join(source for source in sources if b"core.jit" in source)
    return f"kernels-{zlib.crc32(compiled):08x}"


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing numba's whole compiler, and scipy with it.

    That would be a third of the time of a small run.
    """

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        return self._load_overload(signature, target_context)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].__module__.startswith("bisulfy."):
            self.said = True
            log.info("Compiling for this machine. This happens once and takes under half a minute.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
