"""Model providers and their catalogs."""
