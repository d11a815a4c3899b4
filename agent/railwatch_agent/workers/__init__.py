"""Programs that another interpreter runs: the system's, or the training job's.

They run on Python 3.9, and import only the standard library, each other, and their one library.
"""
