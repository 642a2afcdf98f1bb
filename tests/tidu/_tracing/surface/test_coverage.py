import pytest

from tests.tidu._tracing.surface.coverage_table import PAGE, groups, numpy_version, page


def test_the_coverage_page_is_current():
    if f"NumPy {numpy_version()}," not in PAGE.read_text():
        pytest.skip("the page describes another version of NumPy")
    assert PAGE.read_text() == page(), "run `python -m tests.tidu._tracing.surface.coverage_table`"


def test_every_ufunc_and_nine_functions_in_ten_are_supported():
    functions = [works for title, group in groups().items() if "numpy" in title for works in group.values()]
    assert all(groups()["ufuncs"].values())
    assert sum(functions) >= 0.9 * len(functions)
