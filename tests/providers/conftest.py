import pytest

from tests.providers.dialects import DIALECTS


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return DIALECTS[request.param]
