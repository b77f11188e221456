"""How our numba kernels are compiled and cached. No other file uses numba's private interfaces.

numba's own cache notices edits to a kernel's file only, and runs whatever bytes it finds. Ours
keeps one file for each kernel and set of argument types, with a checksum at its start:

    __pycache__/aligner-5d41402a-_align-9b71d224.kernel
                module  sources  kernel argument types, processor and versions

`sources` is a digest of the kernel's module and of all that it imports from bisulfy, directly or
not. Those are all the places from which a step, constant, enum or NamedTuple can reach it.
"""

import functools
import hashlib
import inspect
import logging
import pickle
import re
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba.core import serialize
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.runtime import rtsys
from numba.cpython.unsafe.numbers import trailing_zeros as _trailing_zeros
from numba.extending import register_jitable

from bisulfy.core.cache import read_checked, write_checked

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True, "error_model": "numpy"}
_PACKAGE = Path(__file__).parents[1]
_STARTED = time.time()
# Parsing the sources would slow every start. ruff forbids relative imports, which this would miss.
_IMPORT = re.compile(r" bisulfy\.([\w.]+)(?: import (\([^)]*\)|.*))?")

trailing_zeros: Callable[[Any], int] = _trailing_zeros

log = logging.getLogger(__name__)


def kernel(function: Function) -> Function:
    """Compile a function that only Python calls. It runs without the GIL and is cached on disk.

    Kernels allocate nothing: the caller passes every array. That spares them reference
    counting, which would otherwise cost more than the work itself.
    """
    compiled = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = _KernelCache(function)
    return cast(Function, compiled)


def step(function: Function) -> Function:
    """Compile a function that only kernels and other steps call, from any module."""
    # Unlike njit, this does not compile anew for each constant that is passed.
    return cast(Function, register_jitable(**_OPTIONS)(function))


def inlined_step(function: Function) -> Function:
    """Compile a step into its callers. A call passes every field of every array of a tuple."""
    return cast(Function, register_jitable(forceinline=True, **_OPTIONS)(function))


class _KernelCache(NullCache):  # type: ignore[misc]
    """One kernel's machine code on disk. What is missing, stale or damaged is compiled again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._module = Path(inspect.getfile(function))

    @functools.cached_property
    def _prefix(self) -> str:
        return f"{self._module.stem}-{_sources_digest(str(self._module))}-"

    @functools.cached_property
    def _storage(self) -> Any:
        """numba's choice of a folder, and its way to serialize. None if no folder is writable."""
        try:
            return CompileResultCacheImpl(self._function)
        except RuntimeError:
            return None

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        if self._storage and (code := read_checked(self._path(signature, target_context))):
            # numba's cache would now import the whole compiler: a third of the time of a small run.
            if b"NRT_" in code:
                rtsys.initialize(target_context)
            return self._storage.rebuild(target_context, pickle.loads(code))
        _announce_compiling(is_kept=self._storage is not None)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._storage or not self._storage.check_cachable(compiled):
            return
        path = self._path(signature, compiled.target_context)
        # A full disk is no reason to stop a run that may write to another.
        with suppress(OSError):
            for other in path.parent.glob(f"{self._module.stem}-*.kernel*"):
                if not other.name.startswith(self._prefix):
                    other.unlink(missing_ok=True)
            write_checked(path, serialize.dumps(_without_bitcode(self._storage.reduce(compiled))))

    def _path(self, signature: Any, target_context: Any) -> Path:
        processor = target_context.codegen().magic_tuple()
        versions = (sys.implementation.cache_tag, numba.__version__, numba.config.BOUNDSCHECK)
        variant = _digest(repr((list(map(str, signature)), processor, versions)))
        name = f"{self._prefix}{self._function.__qualname__}-{variant}.kernel"
        return Path(self._storage.locator.get_cache_path(), name)


def _without_bitcode(reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """Drop what serves only to inline a kernel into another, and takes most of the time to load.

    numba still looks there for the name of the function that Python calls, so a stub keeps that.
    """
    (name, kind, (machine_code, _)), description, *others = reduced
    stub = ir.Module()
    entry = ir.FunctionType(ir.VoidType(), [])
    function = ir.Function(stub, entry, description.llvm_cpython_wrapper_name)
    ir.IRBuilder(function.append_basic_block()).ret_void()
    bitcode = binding.parse_assembly(str(stub)).as_bitcode()
    return (name, kind, (machine_code, bitcode)), description, *others


@functools.cache
def _announce_compiling(*, is_kept: bool) -> None:
    if is_kept:
        log.info("Compiling for this machine the parts of bisulfy that have not run here before.")
    else:
        log.info("Compiling for this machine. To keep the result, set NUMBA_CACHE_DIR to a folder.")


@functools.cache
def _sources_digest(module: str) -> str:
    reached, pending = set(), {module}
    while pending:
        reached |= pending
        pending = {path for source in pending for path in _scan(source)[1]} - reached
    return _digest("".join(sorted(_scan(source)[0] for source in reached)))


@functools.cache
def _scan(source: str) -> tuple[str, list[str]]:
    """Give the digest of a source file, and the files of bisulfy that it imports."""
    text, edited = Path(source).read_text(encoding="utf-8"), Path(source).stat().st_mtime
    imported = [path for statement in _IMPORT.findall(text) for path in _files_of(*statement)]
    # We may have imported a file before its last edit, so that code must not pass for the new.
    return _digest(f"{text}{edited > _STARTED}"), imported


def _files_of(module: str, names: str) -> list[str]:
    if file := _file_of(module):
        return [file]
    members = ["__init__", *re.findall(r"\w+", names)]
    return [file for member in members if (file := _file_of(f"{module}.{member}"))]


@functools.cache
def _file_of(module: str) -> str | None:
    path = _PACKAGE / f"{module.replace('.', '/')}.py"
    return str(path) if path.exists() else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
