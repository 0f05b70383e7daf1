"""Parts of recurrent layers."""
