"""The scope of the setting that moves compilation to a subprocess."""

import weakref

from tallygram.kernels import cache


class ScopeObject:
    """An object that supports weak references, unlike `object()`."""


def test_subprocess_compilation_ends_with_its_last_scope(monkeypatch):
    monkeypatch.setattr(cache, "_subprocess_compilation_scopes", weakref.WeakValueDictionary())
    first_scope, second_scope = ScopeObject(), ScopeObject()
    assert not cache.is_subprocess_compilation_enabled()
    cache.enable_subprocess_compilation(first_scope)
    cache.enable_subprocess_compilation(second_scope)
    del first_scope
    assert cache.is_subprocess_compilation_enabled()
    del second_scope
    assert not cache.is_subprocess_compilation_enabled()
