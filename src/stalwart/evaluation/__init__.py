"""Whole episodes on the real environment, clean or against an adversary."""
