"""How small can the head be? Accuracy on held-out training samples, against bytes."""
