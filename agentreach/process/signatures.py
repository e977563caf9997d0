"""Read the signatures of users' functions."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from typing import Any


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Its annotations may name types that only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
