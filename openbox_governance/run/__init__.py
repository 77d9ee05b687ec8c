"""The kernel: runs, activities and the gate. It knows no runtime, and not where its verdicts come from.

Its files stand on floors, and import only from lower ones. `pyproject.toml` lists them.
"""
