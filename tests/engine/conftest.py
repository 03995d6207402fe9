import gc

import pytest

from optbench.engine.environment import make_products_repeatable

# MKL reads the setting at its first product, so it cannot wait for a fixture.
make_products_repeatable()


@pytest.fixture(autouse=True)
def _cheap_collections():
    """As in a trainer, the collection before each stack skips what was there already."""
    gc.freeze()
    yield
    gc.unfreeze()
