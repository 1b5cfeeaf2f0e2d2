"""The checkpoint formats.

unpickling  interprets a pickle, and calls nothing that is not in a vocabulary
vocabulary  the names that a checkpoint may use, and what each builds
reading     the five-pickle format, and the older tar format
writing     the five-pickle format
"""
