"""What all campaigns share."""
