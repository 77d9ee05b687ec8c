"""Events out, verdicts in."""
