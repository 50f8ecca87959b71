"""What a hub does with a push before it accepts it."""
