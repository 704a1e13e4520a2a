"""RATT, the Retrieval Augmented Thought Tree. `method.py` has its steps, in the order of the paper."""
