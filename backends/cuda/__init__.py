"""CUDA, for NVIDIA GPUs."""
