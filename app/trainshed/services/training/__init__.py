"""Internal. Solvers and training jobs, from submission to search. Start with `submission`."""
