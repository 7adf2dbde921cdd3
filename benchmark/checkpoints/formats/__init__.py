"""From the bytes of a file to the tensors of one network."""
