"""The algorithms, one in each file, and the maths that they share."""
