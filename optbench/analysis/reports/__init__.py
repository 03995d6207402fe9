"""Results in words and tables: for a terminal, a page or a paper."""
