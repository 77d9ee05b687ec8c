"""The engine over HTTP, and the console."""

from .app import create_app

__all__ = ["create_app"]
