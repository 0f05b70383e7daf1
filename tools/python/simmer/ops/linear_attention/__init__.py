"""Linear attention and other recurrences."""
