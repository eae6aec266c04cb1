import scipy.linalg  # noqa: F401  So that both libraries are there from the start.
from threadpoolctl import threadpool_info, threadpool_limits

from pelm.threads import blas_threads


def counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_limits_that_end_out_of_order_leave_the_programs_own():
    with threadpool_limits(3):
        first, second = blas_threads(1), blas_threads(2)
        first.__enter__()
        assert counts() == {1}
        second.__enter__()
        first.__exit__(None, None, None)
        assert counts() == {2}
        second.__exit__(None, None, None)
        assert counts() == {3}
