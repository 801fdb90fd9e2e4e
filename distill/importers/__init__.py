"""Other tools' files → a policy. Reading one never runs code from it."""
