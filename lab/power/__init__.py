"""From toggles to a measured trace."""
