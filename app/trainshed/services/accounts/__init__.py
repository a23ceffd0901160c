"""Internal. Who calls: users, with their tokens and secrets."""
