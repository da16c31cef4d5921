"""Gradient descent and SGD as the textbooks give them, with their bounds."""
