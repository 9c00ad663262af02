"""The subcommands. Each calls its function of `sidelab`, which is loaded only then."""
