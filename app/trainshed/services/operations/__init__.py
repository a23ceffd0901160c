"""Internal. Upkeep: background chores, retention, health, load figures and backups."""
