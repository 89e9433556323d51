"""What TensorBoard shows: the writers, and the FLOPs tab."""
