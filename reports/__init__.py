"""Offline reports: figures, tables and a page that compare saved runs."""
