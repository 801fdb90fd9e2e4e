"""Environments in which a policy builds a graph. Their libraries load only when one is made."""
