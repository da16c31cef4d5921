"""Whiten a hierarchy's effects given its scales, and so integrate them out by Laplace's method."""
