"""What a run says of its modes."""
