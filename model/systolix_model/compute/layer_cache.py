"""A cache for values that are expensive to derive from a layer, released with the layer."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast
from weakref import WeakKeyDictionary


def cache_per_layer[Function: Callable[..., Any]](function: Function) -> Function:
    """Memoize `function` by its positional arguments, with a weak reference to the first."""
    results: WeakKeyDictionary[Any, dict[Any, Any]] = WeakKeyDictionary()

    @wraps(function)
    def get_cached(layer: Any, *arguments: Any) -> Any:
        layer_results = results.setdefault(layer, {})
        if arguments not in layer_results:
            layer_results[arguments] = function(layer, *arguments)
        return layer_results[arguments]

    return cast(Function, get_cached)
