"""Tables in and tables out: models, formulas, input checks and results."""
