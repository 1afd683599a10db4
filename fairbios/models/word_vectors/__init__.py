"""Static word vectors: file readers, lookup, subspace removal and the mean-vector encoder."""
