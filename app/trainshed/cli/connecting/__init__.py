"""Internal. Which server a command talks to, and how it proves who it is."""
