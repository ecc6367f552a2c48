"""The mathematics: distributions of one row, as functions of its linear predictors."""
