"""Several modes: searching until all are found, and telling relabellings."""
