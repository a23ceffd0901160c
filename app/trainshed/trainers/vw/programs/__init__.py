"""Internal. What drives Vowpal Wabbit and touches a job's data.

The runtime's Python runs these as the package `programs`, where the rest of Trainshed is out of reach.
"""
