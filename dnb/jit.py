"""How kernels are compiled, and the array types that they take."""

from collections.abc import Callable
from contextlib import suppress
from pickle import UnpicklingError
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy.typing import NDArray

from dnb.progress import logger

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]


_Function = TypeVar("_Function", bound=Callable[..., Any])


def kernel(function: _Function) -> _Function:
    """Compile on first use, run without the GIL, and keep the machine code on disk.

    Kernels check no bounds: whoever calls one vouches for its indices. They use loops rather than NumPy's
    functions, many of which take numba a second to compile.
    """
    return _compiled(function)


def fast_kernel(function: _Function) -> _Function:
    """A kernel whose sums may be reordered so that they vectorise. It must meet no NaN or infinity."""
    return _compiled(function, fastmath=True)


def vector_adder(count: int) -> Any:
    """For kernels: `add(a, i, b, j)` does `a[i : i + count] += b[j : j + count]` for flat floats, as one vector."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def pointer(at: int) -> Any:
            data = context.make_array(signature.args[at])(context, builder, arguments[at]).data
            vector = ir.VectorType(context.get_data_type(signature.args[at].dtype), count)
            return builder.bitcast(builder.gep(data, [arguments[at + 1]]), vector.as_pointer())

        to, source = pointer(0), pointer(2)
        builder.store(builder.fadd(builder.load(to, align=1), builder.load(source, align=1)), to, align=1)

    return intrinsic(lambda context, a, i, b, j: (numba.void(a, numba.int64, b, numba.int64), build))


class _CompileLogger(event.Listener):  # type: ignore[misc]
    """Says once in the `dnb` log why a first run is slow. A kernel that is loaded from disk sets off no event."""

    said = False

    def on_start(self, compiling: Any) -> None:
        if not self.said and compiling.data["dispatcher"].py_func.__module__.startswith("dnb."):
            self.said = True
            logger.info("Compiling kernels, which takes some seconds. Later runs find them on disk.")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _CompileLogger())


class _Cache(FunctionCache):  # type: ignore[misc]
    """A cache that a full or read-only disk cannot make fail."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):
            super().save_overload(signature, compiled)

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # Numba would also load its whole compiler and SciPy, which only compiling needs.
        with suppress(OSError, EOFError, UnpicklingError):
            return self._load_overload(signature, context)


def _compiled(function: _Function, **options: bool) -> _Function:
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # A locked-down container has nowhere to write: each process compiles.
        compiled._cache = _Cache(function)
    return cast(_Function, compiled)
