import pytest

from tfhooks_profile.flops import registry


@pytest.fixture
def own_registry():
    """Undoes what the test registers."""
    rules = dict(registry.RULES)
    yield
    registry.RULES.clear()
    registry.RULES.update(rules)
    registry.set_fallback(None)
