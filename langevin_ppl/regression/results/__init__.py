"""What is computed from a fit: predictions, criticism and display."""
