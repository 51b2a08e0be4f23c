"""Search of texts and other sets by Jaccard distance, through MinHash sketches."""
