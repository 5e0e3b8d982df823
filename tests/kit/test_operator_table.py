from kit.operator_table import PAGE, page


def test_the_table_of_operators_is_current():
    assert PAGE.read_text() == page(), "run `python tests/kit/operator_table.py`"
