"""The BLAS and LAPACK routines of the head, from scipy's build.

They are called through the C pointers that `scipy.linalg.cython_lapack` exports, because scipy's
Python wrappers hold the GIL: a server would be deaf for the seconds that a solve takes on a board.
Bulk products use this library too, since numpy ships a second one whose idle threads would spin
against it. scipy loads on first use, so answering from a kept solution never pays for it.
"""

import ctypes
import importlib.machinery
import importlib.util
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from pelm.arrays import Array
from pelm.errors import PelmError

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


_loading = threading.Lock()


def load() -> None:
    """Load scipy's BLAS now, so that a limit on threads can find it."""
    _capsules("cython_lapack")


def is_loaded() -> bool:
    return "scipy.linalg" in sys.modules or _capsules.cache_info().currsize > 0


@cache
def _capsules(library: str) -> dict[str, Any]:
    """The routines of one of scipy.linalg's Cython modules, loaded alone: it takes 5 MiB, and the package 21."""
    name = f"scipy.linalg.{library}"
    with _loading:
        if "scipy.linalg" in sys.modules:
            return dict(importlib.import_module(name).__pyx_capi__)
        package = importlib.util.find_spec("scipy.linalg")
        spec = package and importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
        if spec is None or spec.loader is None:
            raise PelmError(f"This scipy has no {name}; install scipy's standard wheel.")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        # Cython has entered it there. It must leave, or a later import would not make it an attribute of its package.
        sys.modules.pop(name, None)
        return dict(module.__pyx_capi__)


@cache
def _routine(name: str) -> Callable[..., None]:
    library = "cython_blas" if name.endswith("gemm") else "cython_lapack"
    capsule = _capsules(library)[name]
    signature = _name_of(capsule)
    if b", int *" not in signature:
        raise PelmError("This scipy was built with 64-bit LAPACK integers; install scipy's standard wheel.")
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (signature.count(b",") + 1))
    return prototype(_pointer_of(capsule, signature))


def _call(name: str, *arguments: bytes | int | float | Array) -> None:
    """Call the s or d form of a routine, as its first array's dtype says, with every value by reference."""
    dtype = next(a.dtype for a in arguments if isinstance(a, np.ndarray))
    prefix = {"float32": "s", "float64": "d"}[dtype.name]
    held = [
        a
        if isinstance(a, np.ndarray)
        else np.array([a], np.intc if isinstance(a, int) else dtype if isinstance(a, float) else "S1")
        for a in arguments
    ]
    _routine(prefix + name)(*(a.ctypes.data for a in held))


def _check_packed(packed: Array, width: int, dtype: np.dtype[np.generic]) -> None:
    if packed.shape != (width * (width + 1) // 2,) or packed.dtype != dtype or not packed.flags.c_contiguous:
        raise ValueError(f"not a packed {dtype} matrix of width {width}")


def multiply(a: Array, b_rows: Array, out: Array) -> None:
    """out (n, m) = a (n, k) · b_rows (m, k)ᵀ. `a` and `out` may be column slices of wider arrays."""
    size = a.itemsize
    (n, k), m = a.shape, len(b_rows)
    if b_rows.shape != (m, k) or out.shape != (n, m) or not a.dtype == b_rows.dtype == out.dtype:
        raise ValueError("shapes or dtypes do not match")
    if any(x.shape[1] > 1 and x.strides[1] != size for x in (a, b_rows, out)):
        raise ValueError("rows must be contiguous")
    lda, ldb, ldc = (max(x.strides[0] // size, x.shape[1]) for x in (a, b_rows, out))
    _call("gemm", b"T", b"N", m, n, k, 1.0, b_rows, ldb, a, lda, 0.0, out, ldc)


def rank_update(packed: Array, rows: Array, sign: float, keep: float = 1.0) -> None:
    """packed = keep·packed + sign·rowsᵀrows, for rows (n, width)."""
    count, width = rows.shape
    _check_packed(packed, width, rows.dtype)
    if count:
        rows = np.ascontiguousarray(rows)
        _call("sfrk", b"N", b"U", b"N", width, count, float(sign), rows, width, float(keep), packed)


def cholesky(packed: Array, width: int) -> bool:
    """Factor in place. False, with `packed` spoilt, if it is not positive definite."""
    _check_packed(packed, width, packed.dtype)
    info = np.zeros(1, np.intc)
    _call("pftrf", b"N", b"U", width, packed, info)
    return bool(info[0] == 0)


def inverse_trace(factor: Array, width: int, dtype: type[np.floating[Any]]) -> float:
    """tr A⁻¹, from A's Cholesky factor R: the sum of the squares of R⁻¹, which is worked out in `dtype`.

    In the factor's own dtype it is inverted in place and back again, since a small board has no room for a copy.
    """
    _check_packed(factor, width, factor.dtype)
    inverse = factor.astype(dtype, copy=False)
    invert_triangle(inverse, width)
    trace = float(np.einsum("i,i->", inverse, inverse, dtype=np.float64))
    if inverse is factor:
        invert_triangle(factor, width)
    return trace


def invert_triangle(packed: Array, width: int) -> None:
    """Invert a packed Cholesky factor in place."""
    _call("tftri", b"N", b"U", b"N", width, packed, np.zeros(1, np.intc))


def cholesky_solve(factor: Array, rows: Array) -> Array:
    """Solve for each of rows (n, width) as a right-hand side."""
    result = np.array(rows, factor.dtype, order="C")
    cholesky_solve_in_place(factor, result)
    return result


def cholesky_solve_in_place(factor: Array, rows: Array) -> None:
    count, width = rows.shape
    _check_packed(factor, width, rows.dtype)
    if not rows.flags.c_contiguous:
        raise ValueError("rows must be contiguous")
    if count:
        _call("pftrs", b"N", b"U", width, count, factor, rows, width, np.zeros(1, np.intc))
