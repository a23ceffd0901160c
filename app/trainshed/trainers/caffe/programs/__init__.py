"""Internal. What touches a Caffe job's data.

The runtime's Python 3.6 runs these in the job's working directory, where the rest of Trainshed is out of
reach. Importing pycaffe takes seconds, so only `predict` does.
"""
