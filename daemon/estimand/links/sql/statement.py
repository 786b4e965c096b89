"""Refuses a query that is anything but one SELECT.

The database's own read-only mode is the first guard, but a second statement could end that mode, and SQL Server has
none. Nor does SQL Server need a semicolon between statements, so there every word that could begin one is refused.
"""

import re

from estimand.errors import InputError

# The quotes and comments that end at the same place in every database.
_QUOTED = re.compile(
    r"""
    (?<![qQ])'[^'\\]*' | "[^"\\]*" | \[[\w ]*\] | `[\w ]*`
    | --(?=\s|$)[^\r\n]* | /\*(?![!M])(?:(?!/\*).)*?\*/
    | (['"`\[$\#] | -- | /\*)  # the start of any other
    """,
    re.DOTALL | re.VERBOSE,
)
_STATEMENTS = (
    "ALTER|BACKUP|BEGIN|CALL|CHECKPOINT|COMMIT|CREATE|DBCC|DECLARE|DELETE|DENY|DISABLE|DROP|ENABLE|EXEC|EXECUTE|GRANT"
    "|INSERT|KILL|MERGE|OPENDATASOURCE|OPENQUERY|OPENROWSET|RECONFIGURE|RESTORE|REVOKE|ROLLBACK|SET|SHUTDOWN|TRUNCATE"
    r"|UPDATE|UPDATETEXT|WRITETEXT|NEXT\s+VALUE"
)


def only_select(query: str, *, database_guards: bool) -> str:
    """The query without a final semicolon. `database_guards` says that it will run in a read-only mode."""
    code = _code(query)
    if not re.match(r"(?i)[\s(]*(--.*\s*)*(SELECT|WITH)\b", code):
        raise InputError("the query must begin with SELECT or WITH, since estimand only reads")
    before, semicolon, after = code.partition(";")
    if after.strip():
        raise InputError("the query must be one statement, since estimand only reads; remove the ';' inside it")
    words = "INTO" if database_guards else f"INTO|{_STATEMENTS}"
    if found := re.search(rf"(?i)(?<![a-z_])({words})\b", before):
        raise InputError(f"the query holds {found[1].upper()}, but estimand only reads; if that is a name, quote it")
    return query[: len(before)] if semicolon else query


def _code(query: str) -> str:
    """With blanks for quoted text and comments, up to the first that databases read in different ways."""
    pieces: list[str] = []
    done = 0
    for found in _QUOTED.finditer(query):
        if found[1]:
            break
        pieces += query[done : found.start()], " " * len(found[0])
        done = found.end()
    return "".join(pieces) + query[done:]
