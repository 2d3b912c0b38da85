"""What runs are worth, for people to look at: scores, tables and pages. Only the pages need plotly."""
