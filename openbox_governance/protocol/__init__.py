"""Typed events and verdicts. No other package reads or writes the dicts that they are on the wire."""
