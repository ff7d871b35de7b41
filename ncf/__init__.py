"""Recommender experiments that a team can trust and repeat."""
