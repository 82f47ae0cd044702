"""What `evaluate`, `explore` and `report` collect, and the files that they write."""
