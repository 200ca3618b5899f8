"""Knowledge bases: records, chunking, ranking and citations."""
