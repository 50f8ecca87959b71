"""Suite files, inference, training and GGUF conversion."""
