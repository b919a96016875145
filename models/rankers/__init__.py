"""Models that score whole served lists, and learn from what shoppers did with them."""
