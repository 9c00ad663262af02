"""One module for each subcommand, holding it as `command`. They import nothing slow at the top."""
