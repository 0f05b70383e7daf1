"""`simmer bench` for the ops that need Python. tools/commands/bench/command.cpp starts it."""
