"""Internal. One class for each resource of the API, whose methods call its routes."""
