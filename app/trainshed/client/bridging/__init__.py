"""Internal. What the hyperopt, Optuna and gest-api bridges share: points evaluated as trials of a sweep."""
