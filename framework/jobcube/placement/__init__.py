"""Does it fit, and on which GPU type? Pure functions of plain data, with no I/O."""
