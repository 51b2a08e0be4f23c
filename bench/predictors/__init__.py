"""Fitting the predictors of missed neighbours that bitkin ships. docs/recall.md has the method."""
