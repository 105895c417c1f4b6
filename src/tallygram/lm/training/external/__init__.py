"""External-memory training, within a memory limit, on threads or on a Dask cluster.

The text is divided into *chunks*, which are counted independently (`reading`, `chunks`). Sampled
n-grams, the *splitters*, divide each chunk's sorted n-grams into *partitions*. Consecutive
partitions of all chunks are merged into *slices*: contiguous depth-first ranges of the trie
(`merging`, `counting`). Estimation and writing then process one slice per task.
"""
