"""Arrays in, numbers out. No files, plots or printing."""
