"""The surfaces `bought_together` and `next_order`."""
