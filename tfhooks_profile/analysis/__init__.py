"""Turns an Observation into a Profile, and a Profile into advice."""
