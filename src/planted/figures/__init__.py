"""Figures of the theory: a module for each part, gathered by `gallery`."""
