"""From formulas, tables and arrays to the rows of every fit."""
