"""`armpy tune`: the search for kernel parameters, and the file that keeps them."""
