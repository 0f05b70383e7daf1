"""What `pip install` needs beyond CMake."""
