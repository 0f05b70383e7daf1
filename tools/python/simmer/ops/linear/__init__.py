"""Products, embeddings and MLPs."""
