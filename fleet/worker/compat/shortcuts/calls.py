"""Faster versions of the reflection that Scrapy does for every request."""

from collections.abc import Callable
from inspect import CO_VARKEYWORDS
from types import FunctionType, MethodType
from typing import Any


def faster_find_method(find_method: Callable[..., str]) -> Callable[..., str]:
    """Scrapy reads every attribute of the spider to name a callback. Most know their own name."""

    def find(spider: Any, callback: Any) -> str:
        name = getattr(callback, "__name__", "")
        if type(callback) is MethodType and getattr(spider, name, None) == callback:
            return name
        return find_method(spider, callback)

    return find


def faster_robust_apply(robust_apply: Callable[..., Any]) -> Callable[..., Any]:
    """Calls a signal's handler with the arguments that it takes. Most handlers are methods."""

    def apply(receiver: Any, *arguments: Any, **named: Any) -> Any:
        function = receiver.__func__ if type(receiver) is MethodType else None
        if arguments or type(function) is not FunctionType:
            return robust_apply(receiver, *arguments, **named)
        code = function.__code__
        if code.co_flags & CO_VARKEYWORDS:
            return receiver(**named)
        taken = code.co_varnames[1 : code.co_argcount]
        return receiver(**{name: named[name] for name in taken if name in named})

    return apply


def faster_stats_lookup(get_attribute: Callable[..., Any]) -> Callable[..., Any]:
    """Scrapy looks for a wrapped method first, and so raises each time a counter is touched."""

    def look_up(stats: Any, name: str) -> Any:
        return (object.__getattribute__ if name == "_stats" else get_attribute)(stats, name)

    return look_up
