"""Readers and writers: each file format becomes arrays plus units, once."""
