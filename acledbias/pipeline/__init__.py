"""The stages, which join the store, the models and the analyses."""
