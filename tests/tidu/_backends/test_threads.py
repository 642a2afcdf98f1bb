import os

import pytest

from tidu._backends.threads import thread_count


@pytest.mark.parametrize("ours, openmp, expected", [("3", "5", 3), ("", "5", 5), (" ", "6,2", 6), ("", "", 7)])
def test_the_count_comes_from_tidu_then_openmp_then_affinity(monkeypatch, ours, openmp, expected):
    monkeypatch.setenv("TIDU_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(7)), raising=False)
    assert thread_count() == expected


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "2,2"])
def test_a_bad_count_is_a_clear_error(monkeypatch, text):
    monkeypatch.setenv("TIDU_NUM_THREADS", text)
    with pytest.raises(ValueError, match="TIDU_NUM_THREADS must be a positive integer"):
        thread_count()
