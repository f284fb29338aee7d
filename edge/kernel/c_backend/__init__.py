"""Translates a graph into one C99 function of a window.

`schedule` assigns operations to loops, `syntax` formats expressions and tables, and `emitter`
writes the code.
"""
