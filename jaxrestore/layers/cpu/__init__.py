"""The CPU fast paths of the layers, and `dispatch_by_platform`, which selects them."""
