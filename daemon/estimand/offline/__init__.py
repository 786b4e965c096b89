"""Past data, from exports or the record, as scans; and models run over them."""
