"""From a source's sheets to each tag's rows. A sheet may hold no table, one, or several below each other.

Where the first rows show the decimal mark, pandas parses the plain numbers, which is several times quicker. In the rare
sheet whose later rows put that mark in doubt, the first pass is made again on the text.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from estimand.errors import InputError
from estimand.history.batch_dating import batch_names, batch_tables, dated_sheet
from estimand.history.header import no_table
from estimand.history.headings import BATCH, NOTES
from estimand.history.layout import Layout, find_layout
from estimand.history.notes import Notes, Origin
from estimand.history.numbers import Notation
from estimand.history.read_context import ReadContext
from estimand.history.sections import sections
from estimand.history.sheets import NoTableError, RaggedRowsError, Sheet
from estimand.history.tables import TableReader
from estimand.history.tag_rows import TagRows
from estimand.history.timestamps import Calendar
from estimand.history.undated import UndatedTable, find_shape, read_undated
from estimand.history.untimed_rows import AnotherTableError
from estimand.notation.numbers import is_number
from estimand.notation.stamps import is_stamp


def read_sheets(sheets: Callable[[], Iterable[Sheet]], name: str, context: ReadContext) -> Iterator[TagRows]:
    """The sheets of one source, of which at least one must hold a table. `name` serves as a batch's id.

    Tables without dates are read on a second pass, since the other sheets decide which of them are batches.
    """
    unread: dict[Origin, InputError] = {}
    undated: list[UndatedTable] = []
    undated_faults: list[InputError] = []
    has_table, dated_values = False, 0
    for sheet in sheets():
        try:
            if context.names.takes_all and NOTES.fullmatch(sheet.title):
                raise no_table(sheet)
            if context.timeline and (shape := find_shape(sheet, context)):
                unread[sheet.origin] = no_table(sheet)
                undated.append(read_undated(sheet, shape, context))
                continue
            for rows in _read_sheet(sheet, context):
                dated_values += 0 if rows.values.dtype == object else int(np.isfinite(rows.values).sum())
                context.sheet_names[sheet.origin] = sheet.title or name
                yield rows
            has_table = True
        except InputError as error:
            if not isinstance(error, NoTableError) and not _only_explains(sheet, context):
                if sheet.origin not in unread:
                    raise
                undated_faults.append(error)
            unread[sheet.origin] = error
    if undated_faults and not dated_values:
        raise undated_faults[0]
    tables = batch_tables(undated, dated_values, labs=context.labs)
    named = {table.origin: (table, batch) for table, batch in zip(tables, batch_names(tables, name), strict=True)}
    for sheet in sheets() if named else ():
        if sheet.origin in named:
            yield from _read_sheet(dated_sheet(sheet, *named[sheet.origin], context), context)
            del unread[sheet.origin]
            has_table = True
    if not has_table:
        raise next(iter(unread.values()))
    for origin in unread:
        context.notes.add(origin, "no table with a column of times; not read")


def _only_explains(sheet: Sheet, context: ReadContext) -> bool:
    """Whether it is a sheet of notes beside others, so that its faults do not matter."""
    if not sheet.title:
        return False
    if NOTES.fullmatch(sheet.title):
        return True
    cells = [cell for row in sheet.head for cell in row if cell]
    logs_text = any(map(is_stamp, cells)) and any(context.names.wanted(cell) or BATCH.search(cell) for cell in cells)
    return not logs_text and not any(map(is_number, cells))


def _read_sheet(sheet: Sheet, context: ReadContext) -> Iterator[TagRows]:
    layout = find_layout(sheet, context.names, labs=context.labs)
    for table in _read_tables(sheet, layout, context):
        yield from table.resolve()
    if sheet.assumed_western and context.names.takes_all and not all(map(str.isascii, context.names.seen)):
        fix = "if names look garbled, set 'files.encoding' in the config, such as cp1251"
        context.notes.add(sheet.origin, f"is not Unicode, and was read as cp1252; {fix}")


def _read_tables(sheet: Sheet, layout: Layout, context: ReadContext) -> list[TableReader]:
    """The first pass: over the sheet as one table and, if that shows it to be several, over each."""
    attempt = replace(context, notes=Notes())
    try:
        table = _read_table(sheet, layout, attempt) if layout.blocks else None
    except (AnotherTableError, RaggedRowsError):
        if tables := _read_sections(sheet, layout, context):
            return tables
        raise
    if (table is None or table.untimed.has_titles) and (tables := _read_sections(sheet, layout, context)):
        return tables
    context.notes.extend(attempt.notes)
    context.saw_empty_long_table = attempt.saw_empty_long_table
    if table is None:
        context.notes.add(sheet.origin, "has none of the tags; not read")
        return []
    if table.untimed.has_titles:
        context.notes.add(
            sheet.origin, "text among the rows, such as a title; not read", [table.untimed.first_title_line or 0]
        )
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
