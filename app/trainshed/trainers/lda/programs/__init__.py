"""Internal. What touches an LDA job's data.

The runtime's Python runs `train` and `predict`, where the rest of Trainshed is out of reach. The adapter
shares `task` and `word_lists`, so those two import only the standard library.
"""
