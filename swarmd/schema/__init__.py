"""Pure: the formats, limits and errors that every other part shares."""
