"""The FLOPs tab of TensorBoard."""
