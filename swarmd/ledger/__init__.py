"""Git and signatures: statements, entries, merging and verifying."""
