"""Internal. Pure adapters between a solver and the program that trains it."""
