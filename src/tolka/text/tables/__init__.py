"""Pairs of texts in TSV and CSV files, for corpora and glossaries, and what all readers of pairs share."""
