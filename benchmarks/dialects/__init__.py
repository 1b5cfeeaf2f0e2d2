"""One program for each framework, in its own API, raced on the original and on the dialect."""
