"""A store and all that runs it, put on a device that has no network.

The modules here run on the host and make a bundle. Those in `device` install it.
"""
