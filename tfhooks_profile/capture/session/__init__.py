"""Observes a `tf.Session` step from its RunMetadata."""
