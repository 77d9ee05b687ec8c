import random

import pytest

from openbox_governance.operations.sql import db_views, sanitized


def verbs(statement, system="postgresql"):
    return " ".join(view["operation"] for view in db_views({"db_system": system, "db_statement": statement}))


POSTGRESQL = {
    "/* a /* b */ select */ -- select\r dElEtE from t": "DELETE",
    "select 1;; drop table t; select 2": "SELECT DROP",
    "((select 1)) union (select 2))": "SELECT",
    "with x as (delete from t returning *) select * from x": "DELETE SELECT",
    "with x as not materialized (update t set a = 1) (select 1)": "UPDATE SELECT",
    "with recursive update(a) as (select 1), insert as (select 2) delete from t": "DELETE",
    "with recursive x(a) as (select 1) cycle a set update using cycle delete from t": "DELETE",
    "with x as (with y as (select 1) delete from t) select 1": "DELETE SELECT",
    "create table u as with x as (delete from t returning *) select * from x": "CREATE DELETE",
    "select * into u from t": "SELECT CREATE",
    "with x as (select 1) insert into t select * from x": "INSERT",
    "explain analyze delete from t": "EXPLAIN DELETE",
    "explain (analyze, format json) with x as (select 1) update t set a = 1": "EXPLAIN UPDATE",
    "prepare p(int) as delete from t": "PREPARE DELETE",
    "copy (delete from t returning *) to stdout": "COPY DELETE",
    "insert into t values (1) on conflict (a) do update set a = 2": "INSERT UPDATE",
    "merge into t using u on true when matched then delete": "MERGE DELETE",
    "select * from t for update": "SELECT",
    "select '; delete', \"; drop\", $a$ $$; delete $a$, E'\\'; delete'": "SELECT",
    "select a$b$; delete from t; select $b$": "SELECT DELETE",
    "select a[1]; delete from t": "SELECT DELETE",
    "select '\\'; delete from t --'": "SELECT DELETE",
    "select '\\''; delete from t --'": "SELECT DELETE",
    "select E'a'\n'\\'', '\\'; delete from t --'": "SELECT DELETE",
    "rollback; delete from t": "DELETE",
    "select $a$; delete": "SELECT",
    "/* never closed; delete": "",
    "select t.into, 1 as into from t": "SELECT",
    "with x as (select 1) select x.delete from x": "SELECT",
    "select 1. into u": "SELECT CREATE",
    "select 1_0. into u": "SELECT CREATE",
    "select t.as into u from t": "SELECT CREATE",
    'select 1 as as into "u"': "SELECT CREATE",
    "insert into t select t.do update from t": "INSERT",
    "analyze verbose t": "ANALYZE",
}
SQLITE = {
    "/* /* */ delete from t --*/": "DELETE",
    "select [; delete], `; drop`": "SELECT",
    "select $a$; delete from t; select $a$": "SELECT DELETE",
    "select $a('); delete from t --'": "SELECT DELETE",
    "\ufeffdelete from t": "DELETE",
    "insert or replace into t values (replace('a', 'b', 'c'))": "INSERT REPLACE",
    "update or replace t set a = 1": "UPDATE REPLACE",
    "with x as (select 1) update or replace t set a = 1": "UPDATE REPLACE",
    "update or ignore t set a = b or replace(c, 'd', 'e')": "UPDATE",
    "insert into t select a or replace(c, 'd', 'e')": "INSERT",
    "pragma table_info(t)": "SELECT",
    """pragma "main".index_list = 't'; pragma main.user_version""": "SELECT",
    "pragma user_version = 1": "PRAGMA",
    "pragma table_info.journal_mode(off)": "PRAGMA",
    "pragma table_info(t); pragma optimize": "SELECT PRAGMA",
    "explain pragma foreign_keys = off": "EXPLAIN PRAGMA",
    "pragma": "PRAGMA",
}
OTHER = {
    "/*!50000 delete from t */": "DELETE",
    "select 1 # '\n; drop table t": "SELECT DROP",
    "select 1 # ; drop\n, `; drop`, @into -- ; drop": "SELECT",
    "replace into t select 1": "REPLACE",
    "insert into dumpfile values (1) on duplicate key update a = 2": "INSERT UPDATE",
    "load data infile 'f' replace into table t": "LOAD REPLACE",
    "create or replace table t (a int)": "CREATE DROP",
    "table t into dumpfile 'f'": "TABLE CREATE",
    "desc t": "DESCRIBE",
    "desc analyze delete from t": "DESCRIBE DELETE",
    "set password for kim = 'x'": "SET",
}
CASES = [
    (system, *case)
    for system, cases in {"postgresql": POSTGRESQL, "sqlite": SQLITE, "mysql": OTHER}.items()
    for case in cases.items()
]


@pytest.mark.parametrize(("system", "statement", "expected"), CASES)
def test_each_verb_gets_a_view(system, statement, expected):
    assert verbs(statement, system) == expected


@pytest.mark.parametrize("system", ["sqlite", "postgresql"])
def test_no_comment_case_or_quoting_changes_the_verbs(system):
    chance = random.Random(3)
    gaps = [" ", "\n", "/**/", "/* ; drop ' */", '-- ; drop " \n']
    values = ["'; drop'", "'it''s; drop --'", '"; drop /*"', "'/*'", "1.5"]
    values += ["[; drop ']", "`; drop`"] if system == "sqlite" else ["$$; drop '$$", "$q$ $$; drop $q$"]
    shapes = {
        "select ?": ["SELECT"],
        "delete from t where a = ?": ["DELETE"],
        "with x as ( select ? ) update t set a = ?": ["UPDATE"],
        "with x as ( insert into t values ( ? ) ) select ?": ["INSERT", "SELECT"],
    }
    for _ in range(500):
        chosen = chance.choices(list(shapes), k=chance.randint(1, 4))
        words = [chance.choice(values if w == "?" else [w, w.upper(), w.title()]) for w in " ; ".join(chosen).split()]
        text = "".join(chance.choice(gaps) + word for word in words)
        assert verbs(text, system).split() == list(dict.fromkeys(v for shape in chosen for v in shapes[shape])), text


@pytest.mark.parametrize("piece", ["(", "/*", "'", "$a", "E'\\", "[", "$a(", "E''--", "with x as ("])
def test_long_and_deep_text_is_read_without_recursion(piece):
    assert verbs("delete " + piece * 20_000, "unknown").startswith("DELETE")


def test_the_statement_outranks_the_claimed_operation():
    span = {"db_system": "SQLite", "db_operation": "SELECT", "db_statement": "drop table t"}
    assert db_views(span) == [{"system": "sqlite", "statement": "drop table t", "operation": "DROP"}]


def test_other_senders_spans_are_read_as_far_as_they_go():
    assert db_views({"db_system": 1, "db_statement": [], "db_operation": None}) == [{}]
    assert db_views({"db_system": "redis", "db_statement": "k; drop", "db_operation": "del"})[0]["operation"] == "DEL"
    assert db_views({"db_statement": "ROLLBACK TO a"}) == []


@pytest.mark.parametrize(
    ("system", "statement", "expected"),
    [
        (
            "postgresql",
            """select "a", t1.b, $1, 'x', E'\\'x', $q$x$q$, -1.5e3, 0xFF, true""",
            """select "a", t1.b, $1, ?, ?, ?, -?, ?, ?""",
        ),
        ("postgresql", "select 1 /* kim */-- kim", "select ?   "),
        ("postgresql", "select 'a\\', 'kim'", "select ?"),
        ("sqlite", """select "t"."a", "kim", x'00', :name, ?2""", """select "t"."a", ?, x?, :name, ?2"""),
        ("mysql", """select `a`, "kim", %s /*! , 'kim' */""", "select `a`, ?, %s /*! , ? */"),
        ("mysql", "".join(f"/*!5000{n} 'kim' */" for n in range(5)), "?"),
        ("redis", 'EVAL "return \\"kim\\"" 1 a ?', "EVAL ? 1 a ?"),
    ],
)
def test_a_sanitized_statement_has_no_literals(system, statement, expected):
    assert sanitized(statement, system) == expected
