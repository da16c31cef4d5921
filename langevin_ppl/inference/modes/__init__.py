"""Several modes: searching until all are found, telling relabellings, and reporting shares."""
