import scipy.linalg  # noqa: F401  So that its BLAS is there from the start.
from threadpoolctl import threadpool_info, threadpool_limits

from pelm.threads import blas_threads


def counts():
    """OpenCV, if another test has loaded it, adds a library that stays on one thread."""
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_limits_that_end_out_of_order_leave_the_programs_own():
    with threadpool_limits(4):
        own, first, second = counts(), blas_threads(2), blas_threads(3)
        first.__enter__()
        assert 2 in counts()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 3 in counts()
        second.__exit__(None, None, None)
        assert counts() == own
