import pytest

from tests.operator_tables import DOCS, TABLES, current


@pytest.mark.parametrize("page", TABLES)
def test_the_table_is_current(page):
    assert (DOCS / page).read_text() == current(page), "run python -m tests.operator_tables"
