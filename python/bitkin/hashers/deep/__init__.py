"""The learners that train on PyTorch. Only `nn` imports it, and only learning imports `nn`."""
