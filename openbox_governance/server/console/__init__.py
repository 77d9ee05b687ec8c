"""The console: pages rendered on the server, which work without scripts. One small script keeps them live."""

from .routes import ROUTES

__all__ = ["ROUTES"]
