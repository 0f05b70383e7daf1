"""One module per command, each with `run(options, caches, report)`."""
