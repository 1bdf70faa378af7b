"""Builds the one verification job that every command uses, and reads its verdict."""
