"""SQL stays in store/ and names its columns, so that a migration step cannot shift what a statement means."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "openbox_governance"
# These judge the application's own SQL, and the demo is such an application.
ABOUT_OTHER_DATABASES = ("hooks/db/", "operations/sql", "cli/demo/")
SQL = re.compile(r"\b(SELECT|INSERT INTO|DELETE FROM|UPDATE \S+ SET|(CREATE|ALTER|DROP) (TABLE|INDEX)|PRAGMA|WHERE) ")
UNNAMED = re.compile(r"(SELECT|DISTINCT|RETURNING|,)\s+(\w+\.)?\*|\bINTO\s+\S+\s+(VALUES|SELECT)\b", re.IGNORECASE)


def strings(source):
    """Each string in the source, with `x` for the fields of an f-string."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def sources(*, in_store):
    named = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    return {
        name: path.read_text(encoding="utf-8")
        for name, path in named.items()
        if name.startswith("store/") == in_store and not name.startswith(ABOUT_OTHER_DATABASES)
    }


def test_no_sql_is_written_or_run_outside_the_store():
    outside = sources(in_store=False)
    assert "audit/verify.py" in outside
    assert [(name, text) for name, source in outside.items() for text in strings(source) if SQL.search(text)] == []
    assert [name for name, source in outside.items() if re.search(r"\btx\.execute\b", source)] == []


def test_every_statement_names_its_columns():
    statements = [text for source in sources(in_store=True).values() for text in strings(source) if SQL.search(text)]
    assert len(statements) > 50
    assert [text for text in statements if UNNAMED.search(text)] == []


@pytest.mark.parametrize(
    "source",
    ['"SELECT * FROM runs"', '"SELECT id, runs.* FROM runs"', 'f"INSERT INTO {table} " "VALUES (?)"'],
)
def test_a_statement_without_column_names_is_noticed(source):
    assert any(SQL.search(text) and UNNAMED.search(text) for text in strings(source))
