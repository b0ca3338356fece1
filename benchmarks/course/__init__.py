"""The networks of a first course in deep learning, once for each library.

All start from the same weights, under PyTorch's names, and take the same steps on the same batches.
"""
