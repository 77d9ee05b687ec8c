"""The version of this package. It is a constant because reading package metadata opens files."""

__version__ = "0.2.0"
