"""Lines, sentences, languages and tokens."""
