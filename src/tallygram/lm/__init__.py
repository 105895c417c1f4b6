"""N-gram language models: counts, layouts, file formats, training, scoring and editing."""
