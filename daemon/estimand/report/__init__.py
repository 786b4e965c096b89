"""Self-contained HTML pages. `page` and `figures` serve any page; the rest is for fit and replay."""
