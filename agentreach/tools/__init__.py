"""Declare tools, and guard every call to them."""
