import functools

import pytest

from tests.pipeline.tokenizers import folders
from tests.support import hub_folder


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Returns the folder of a case in folders.py, by its name."""
    cases = folders.cases(hub_folder("google-t5/t5-small"))
    return functools.cache(lambda name: folders.write(tmp_path_factory.mktemp(name), *cases[name]))
