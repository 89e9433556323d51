"""Profiles as text, CSV and HTML."""
