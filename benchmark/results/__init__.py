"""What follows from stored outcomes: documents, scores, comparisons and the gate. Nothing here imports torch."""
