"""From a source's sheets to each tag's rows. A sheet may hold no table, one, or several below each other.

Where the first rows show the decimal mark, pandas parses the plain numbers, which is several times quicker. In the rare
sheet whose later rows put that mark in doubt, the first pass is made again on the text.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from estimand.history.layout import Layout, find_layout
from estimand.history.notes import Notes, Origin
from estimand.history.numbers import Notation
from estimand.history.sections import sections
from estimand.history.sheets import NoTableError, RaggedRowsError, Sheet
from estimand.history.tables import AnotherTableError, ReadContext, TableReader
from estimand.history.tag_rows import TagRows
from estimand.history.timestamps import Calendar


def read_sheets(sheets: Iterable[Sheet], context: ReadContext) -> Iterator[TagRows]:
    """The sheets of one source, of which at least one must hold a table."""
    without_table: list[tuple[Origin, NoTableError]] = []
    has_table = False
    for sheet in sheets:
        try:
            layout = find_layout(sheet, context.names, labs=context.labs)
        except NoTableError as error:
            without_table.append((sheet.origin, error))
            continue
        has_table = True
        for table in _read_tables(sheet, layout, context):
            yield from table.resolve()
        if sheet.assumed_western and context.names.takes_all and not all(map(str.isascii, context.names.seen)):
            fix = "if names look garbled, set 'files.encoding' in the config, such as cp1251"
            context.notes.add(sheet.origin, f"is not Unicode, and was read as cp1252; {fix}")
    if not has_table:
        raise without_table[0][1]
    for origin, _ in without_table:
        context.notes.add(origin, "no table with a column of times; not read")


def _read_tables(sheet: Sheet, layout: Layout, context: ReadContext) -> list[TableReader]:
    """The first pass: over the sheet as one table and, if that shows it to be several, over each."""
    attempt = replace(context, notes=Notes())
    try:
        table = _read_table(sheet, layout, attempt) if layout.blocks else None
    except (AnotherTableError, RaggedRowsError):
        if tables := _read_sections(sheet, layout, context):
            return tables
        raise
    if (table is None or table.has_titles_among_rows) and (tables := _read_sections(sheet, layout, context)):
        return tables
    context.notes.extend(attempt.notes)
    context.saw_empty_long_table = attempt.saw_empty_long_table
    if table is None:
        context.notes.add(sheet.origin, "has none of the tags; not read")
        return []
    if table.has_titles_among_rows:
        context.notes.add(sheet.origin, "text among the rows, such as a title; not read", [table.first_title_line or 0])
    table.context = context
    return [table]


def _read_table(sheet: Sheet, layout: Layout, context: ReadContext) -> TableReader:
    def new_table() -> TableReader:
        return TableReader(sheet, layout, context, Calendar(sheet.origin), Notation(sheet.origin, sheet.separator))

    table = new_table()
    # A lab's notes quote its cells as they are written.
    mark = None if context.labs else table.notation.certain_decimal_mark()
    table.read(sheet, mark)
    if mark and not table.notation.is_decimal(mark):
        table = new_table()
        table.read(sheet, None)
    return table


def _read_sections(sheet: Sheet, layout: Layout, context: ReadContext) -> list[TableReader]:
    """Nothing if the sheet is one table. Its tables share their order of day and month, and their decimal mark."""
    calendar, notation = Calendar(sheet.origin), Notation(sheet.origin, sheet.separator)
    tables = []
    for section in sections(sheet, len(layout.header.rows), layout.first_times):
        own = find_layout(section, context.names, labs=context.labs)
        table = TableReader(section, own, context, calendar, notation, titled=True)
        table.read(section, None)
        tables.append(table)
    return tables
