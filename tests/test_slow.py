"""The list of slow tests follows the suite."""

import re

import pytest
from slow import SLOW
from support import REMOVED, ROOT


@pytest.mark.skipif(bool(REMOVED), reason="a family's tests have gone with it")
def test_each_name_in_the_list_is_that_of_a_test():
    sources = "".join(path.read_text("utf-8") for path in ROOT.glob("tests/**/test_*.py"))
    assert not SLOW.keys() - set(re.findall(r"def (test_\w+)", sources))
