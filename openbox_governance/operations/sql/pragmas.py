"""Which of SQLite's PRAGMA statements only read. Any that is not listed here is taken to write."""

from collections.abc import Sequence

# The argument of these says what to report on.
_REPORTS = {
    *("TABLE_INFO", "TABLE_XINFO", "TABLE_LIST", "INDEX_INFO", "INDEX_XINFO", "INDEX_LIST"),
    *("FOREIGN_KEY_LIST", "FOREIGN_KEY_CHECK", "INTEGRITY_CHECK", "QUICK_CHECK"),
}
# These only read when they have no argument. With one, even in brackets, most of them set a value.
_VALUES = {
    *("COLLATION_LIST", "COMPILE_OPTIONS", "DATABASE_LIST", "FUNCTION_LIST", "MODULE_LIST", "PRAGMA_LIST"),
    *("APPLICATION_ID", "DATA_VERSION", "SCHEMA_VERSION", "USER_VERSION", "ENCODING"),
    *("FREELIST_COUNT", "MAX_PAGE_COUNT", "PAGE_COUNT", "PAGE_SIZE", "CACHE_SIZE", "MMAP_SIZE"),
    *("AUTO_VACUUM", "BUSY_TIMEOUT", "DEFER_FOREIGN_KEYS", "FOREIGN_KEYS", "JOURNAL_MODE", "LOCKING_MODE"),
    *("QUERY_ONLY", "READ_UNCOMMITTED", "RECURSIVE_TRIGGERS", "SECURE_DELETE", "SYNCHRONOUS", "TEMP_STORE"),
}


def is_reading_pragma(words: Sequence[str]) -> bool:
    """`words` are the tokens of one statement, in upper case."""
    if len(words) < 2 or words[0] != "PRAGMA":
        return False
    name, *argument = words[3:] if len(words) > 3 and words[2] == "." else words[1:]
    return name in _REPORTS or (name in _VALUES and not argument)
