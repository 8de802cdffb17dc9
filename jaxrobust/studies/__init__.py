"""A file for each study. Each only chooses rows for the engine, and makes tables of their outcomes."""
