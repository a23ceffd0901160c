"""Internal. The service's own programs, which run as jobs: importing a URL and preparing a dataset."""
