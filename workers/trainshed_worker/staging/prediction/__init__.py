"""Internal. What goes into a prediction, and what comes out of it."""
