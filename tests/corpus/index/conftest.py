import pytest

from tallygram.api.index import build_index
from tallygram.corpus.index import building


@pytest.fixture
def build_sharded_index(monkeypatch):
    """A function like `build_index` that limits each shard to `max_shard_tokens`."""

    def build_with_limit(text, max_shard_tokens, **options):
        with monkeypatch.context() as patch:
            patch.setattr(building, "MAX_SUFFIX_COUNT", max_shard_tokens)
            return build_index(text, **options)

    return build_with_limit
