"""HTML for report.html and for the web page. It has no script, and refers to no other file."""
