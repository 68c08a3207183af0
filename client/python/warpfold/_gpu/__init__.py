"""CUDA tensors, which a server on this host reads in place through CUDA IPC."""
