"""The one way in for pictures, vectors and labels, shared by the library, the commands and the server."""
