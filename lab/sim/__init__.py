"""The lane simulator: each net is a vector with one bit for each of many independent runs."""
