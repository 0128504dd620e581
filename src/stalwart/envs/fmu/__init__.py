"""Functional Mock-up Units as environments. FMPy is imported only once one is opened."""
