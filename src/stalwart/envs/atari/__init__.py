"""Atari games, played under the usual protocols. Only making a game needs ale-py."""
