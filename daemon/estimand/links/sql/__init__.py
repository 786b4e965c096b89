"""Lab results from an SQL database."""
