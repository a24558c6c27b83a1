"""Stands for a package that programs import at their top, but use only for an optional feature.

It has no members, so any use of it fails like that of any other name that is not provided.
"""
