"""Pictures: from a file's bytes, a PIL image or an array to the pixels that the backbone sees."""
