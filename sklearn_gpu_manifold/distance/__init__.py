"""Metrics, the rows that they measure, and the screening of many pairs on the product tile."""
