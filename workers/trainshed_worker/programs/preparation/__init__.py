"""Internal. The program that checks a dataset's datafiles and packs each split, run as a job's step."""
