"""Internal. Sweeps: searches whose trials are ordinary training jobs.

Everything that changes a sweep first locks its row, and then calls `steering.steer`, which brings the trials
into line with it from whatever state they are in. So any process may do so at any time, and any may die.
"""
