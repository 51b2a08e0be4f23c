"""What `bitkin dedup` works on: texts, photographs, or rows of hashes or vectors."""
