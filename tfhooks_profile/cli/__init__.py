"""The `tfhooks-profile` command."""
