"""Pages, tables and figures, rendered from typed results."""
