"""Lab results from a folder of exports."""
