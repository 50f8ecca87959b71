"""Pure: reputation, the tally and the state machine."""
