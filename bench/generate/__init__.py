"""Language and speech models, each beside its peers."""
