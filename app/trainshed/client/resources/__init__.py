"""Internal. One class for each resource of the API, with one method for each route."""
