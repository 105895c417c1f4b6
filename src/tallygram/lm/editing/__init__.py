"""Operations that derive new models from trained ones: mixing, pruning and vocabulary changes."""
