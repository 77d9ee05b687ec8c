"""Warnings about rules, masks and options that cannot take effect in the way that this process is wired."""

import logging
import sys
import warnings
from collections.abc import Collection
from typing import get_args

from ..protocol.spans import OperationKind

log = logging.getLogger("openbox_governance")

_BY_HOST = "Host rules (event: http) judge each TCP connection that it opens inside a tool"
_NOT_BY_HOST = "It can work outside Python, where host and file rules do not see it either"
# The database drivers that have no hook, and what other rules can still do about each.
_UNHOOKED = {
    **dict.fromkeys(("aiomysql", "asyncmy", "pg8000", "pymongo", "pytds", "valkey", "coredis"), _BY_HOST),
    **dict.fromkeys(("MySQLdb", "mysql.connector"), _BY_HOST),
    **dict.fromkeys(("cassandra", "clickhouse_connect", "clickhouse_driver", "neo4j", "trino"), _BY_HOST),
    **dict.fromkeys(("redshift_connector", "snowflake.connector", "google.cloud.bigquery"), _BY_HOST),
    **dict.fromkeys(("mariadb", "psycopg2cffi", "pgdb"), _NOT_BY_HOST),
    **dict.fromkeys(("pyodbc", "pymssql", "mssql_python", "oracledb", "cx_Oracle", "ibm_db"), _NOT_BY_HOST),
    **dict.fromkeys(("duckdb", "apsw", "pysqlite3", "sqlcipher3", "libsql", "adbc_driver_manager"), _NOT_BY_HOST),
    "aiosqlite": "The one exception is a connection that the same tool call opens",
}


class BlindSpots:
    """Gives each warning once for one `Governance`."""

    def __init__(self, *, instrument: bool) -> None:
        self._instrument = instrument
        self._said: set[str] = set()
        # The tools that have `@governance.tool`, or that have come to a gate.
        self.governed_tools: set[str] = set()
        # For each other tool that a model has asked a client loop or a graph for, the id of the latest call.
        self.ungoverned_calls: dict[str, str] = {}

    def check(self, judged: Collection[str]) -> None:
        """`judged` has the kinds of work that the policy has rules for. Only our engine says which those are."""
        if not self._instrument:
            if kinds := [kind for kind in get_args(OperationKind) if kind in judged]:
                self._warn(
                    f"The policy's {', '.join(kinds)} rules judge nothing here, because work inside tools is not seen "
                    "with instrument=False or behind the MCP proxy. Govern the process that runs the tools with "
                    "instrument=True, or remove those rules."
                )
        elif "db" in judged:
            for driver in sorted(_UNHOOKED.keys() & sys.modules.keys()):
                # `pymysql.install_as_MySQLdb()` gives another name to a driver that has a hook.
                if sys.modules.get(driver) not in (None, sys.modules.get("pymysql")):
                    self._warn(
                        f"The policy has db rules, but they do not judge what is sent through {driver}, which is "
                        f"loaded and has no hook. {_UNHOOKED[driver]}. Use sqlite3, psycopg, psycopg2, asyncpg, "
                        "PyMySQL or redis, or give the tool a database role with no more rights than it needs."
                    )

    def warn_of_unused_mask(self) -> None:
        self._warn(
            "A run's prompt was masked and its tools were called, but it made no governed model call. The model may "
            "have had the raw text, though the record shows it masked. Govern the model too: use your runtime's "
            "adapter, or call the model inside governance.model_call() and send it call.masked(text)."
        )

    def check_answered(self, call_ids: Collection[str | None]) -> None:
        """Warn of each tool whose call has been given a result, though it has never come to a gate."""
        for tool, call_id in self.ungoverned_calls.copy().items():
            if call_id in call_ids and tool not in self.governed_tools:
                self._warn(
                    f"The model called {tool!r} and was given a result, but no gate saw that call, so no rule judged "
                    f"it and the record lacks it. Put @governance.tool(name={tool!r}) on the function that runs it."
                )

    def warn_of_no_pause(self, tool: str) -> None:
        self._warn(
            f'on_approval="pause" cannot apply to this call of {tool}, because no runtime could resume it, so it waits '
            "for its approval here. To pause, let a runtime that can pause make the call, such as a ToolNode in a "
            'governed graph. To wait, use on_approval="wait".'
        )

    def _warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            try:
                warnings.warn(message, stacklevel=1)
            except UserWarning:
                log.warning(message)  # warnings are set to raise, and that must not cost a call its result
