"""Workbooks for the tests of the file readers."""

import io
import zipfile
from xml.sax.saxutils import escape


def workbook(**tables):
    """A minimal .xlsx. A cell is text, a number, an error such as #N/A, or (number, "date" or "clock")."""

    def cell(value):
        if isinstance(value, tuple):
            return f'<c s="{1 + (value[1] == "clock")}"><v>{value[0]}</v></c>'
        if not isinstance(value, str):
            return f"<c><v>{value}</v></c>"
        return (
            f'<c t="e"><v>{value}</v></c>'
            if value[:1] == "#"
            else f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        )

    relations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    links = "".join(
        f'<Relationship Id="{n}" Type="{relations}/worksheet" Target="worksheets/{n}.xml"/>' for n in tables
    )
    names = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in tables)
    styles = "".join(f'<xf numFmtId="{style}"/>' for style in (0, 22, 21))
    root = f'<Relationship Id="r" Type="{relations}/officeDocument" Target="xl/workbook.xml"/>'
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as book:
        book.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{relations}"><sheets>{names}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        book.writestr("xl/styles.xml", f"<styleSheet><cellXfs>{styles}</cellXfs></styleSheet>")
        for name, rows in tables.items():
            data = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return buffer.getvalue()
