"""The checks for step-size bias."""
